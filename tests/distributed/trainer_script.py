"""A script as a user writes it: nothing in it joins the job. It saves to the folder that it is given."""

import sys
from pathlib import Path

from layermodel import Trainer
from layermodel.training.distributed import is_first_process
from tests.distributed import models

folder, valid = Path(sys.argv[1]), models.make_rows(31, seed=1)
trainer = Trainer(models.mixed())
trainer.fit(models.make_rows(53), valid, epochs=2, batch_size=13, checkpoint=folder / "checkpoint")
loss = trainer.evaluate(valid)["loss"]
trainer.save(folder / "model")
if is_first_process():
    print(float(loss), len(trainer.parameters["sparse_lookup/w"]))
