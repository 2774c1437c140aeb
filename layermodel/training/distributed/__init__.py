"""Training on several processes, over `torch.distributed`. PyTorch is imported only if there are several."""

from layermodel.training.distributed.launch import is_first_process, is_shared

__all__ = ["is_first_process", "is_shared"]
