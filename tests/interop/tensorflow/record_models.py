"""Export small whole models in the ways that TensorFlow offers, and record what it computes for them.

    python tests/interop/tensorflow/record_models.py tests/fixtures/tensorflow_exports

This needs TensorFlow, which the tests do not. Each model becomes a folder with `model.pb` or `saved_model/`,
and the inputs and outputs for two batch sizes.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1, layers = tf.compat.v1, keras.layers
RANDOM = np.random.default_rng(0)
WORDS = [b"red", b"green", "grün".encode(), b"blue", b"", b"never seen"]


def feed(spec, rows):
    shape = [rows if size is None else size for size in spec.shape]
    if spec.dtype == tf.string:
        return RANDOM.choice(WORDS, shape)
    values = RANDOM.integers(0, 10, shape) if spec.dtype.is_integer else RANDOM.standard_normal(shape)
    return values.astype(spec.dtype.as_numpy_dtype)


def record(folder, specs, run):
    for number, rows in enumerate((3, 8)):
        inputs = {name: feed(spec, rows) for name, spec in specs.items()}
        arrays = {f"in:{name}": array for name, array in inputs.items()}
        for name, array in run(inputs).items():
            array = np.asarray(array)
            arrays[f"out:{name}"] = array.astype(bytes) if array.dtype == object else array
        np.savez_compressed(folder / f"data_{number}.npz", **arrays)


def saved(folder):
    (folder / "saved_model/fingerprint.pb").unlink(missing_ok=True)
    signature = tf.saved_model.load(str(folder / "saved_model"))
    function = signature.signatures["serving_default"]
    record(folder, function.structured_input_signature[1], lambda inputs: function(**inputs))


def frozen(folder, function, *specs, lower=True):
    concrete = tf.function(function).get_concrete_function(*specs)
    graph = convert_variables_to_constants_v2(concrete, lower_control_flow=lower)
    (folder / "model.pb").write_bytes(graph.graph.as_graph_def().SerializeToString())
    names = [tensor.name for tensor in graph.outputs]
    record(
        folder,
        {f"{spec.name}:0": spec for spec in specs},
        lambda inputs: dict(zip(names, tf.nest.flatten(concrete(*map(tf.constant, inputs.values()))))),
    )


def stirred(model):
    for weight in model.weights:
        if "float" in weight.dtype:
            weight.assign(weight + RANDOM.uniform(0.01, 0.2, weight.shape))
    return model


def sequence_model():
    history = keras.Input((5,), dtype="int32", name="history")
    x = layers.Embedding(10, 4, mask_zero=True)(history)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    x = layers.GlobalAveragePooling1D()(layers.Dropout(0.1)(layers.Dense(4, "gelu")(x)))
    x = layers.PReLU()(layers.BatchNormalization()(layers.Dense(4, "swish")(x)))
    return stirred(keras.Model(history, layers.Dense(2, "softmax")(layers.UnitNormalization()(x))))


def keras_attention(folder):
    frozen(folder, sequence_model(), tf.TensorSpec([None, 5], tf.int32, "history"))


def keras_preprocessing(folder):
    colour = keras.Input((1,), dtype="string", name="colour")
    item = keras.Input((1,), dtype="int64", name="item")
    price = keras.Input((2,), name="price")
    known = layers.StringLookup(vocabulary=["red", "grün", "blue"], num_oov_indices=2)(colour)
    ids = [
        known,
        layers.IntegerLookup(vocabulary=[7, 3, 5])(item),
        layers.Hashing(5)(colour),
        layers.Hashing(5)(item),
        layers.Discretization([-0.5, 0.0, 1.0])(price),
    ]
    parts = [layers.Flatten()(layers.Embedding(6, 2)(x)) for x in ids]
    parts += [layers.CategoryEncoding(6, "multi_hot")(known), layers.Normalization(mean=1, variance=2)(price)]
    score = layers.Dense(1, "sigmoid")(layers.BatchNormalization()(layers.Concatenate()(parts)))
    model = stirred(keras.Model({"colour": colour, "item": item, "price": price}, {"score": score}))
    model.export(str(folder / "saved_model"), verbose=False)
    saved(folder)


def keras_images(folder):
    image = keras.Input((7, 6, 2), name="image")
    x = layers.SeparableConv2D(3, 3, padding="same", dilation_rate=2, activation="hard_sigmoid")(image)
    x = layers.Conv2DTranspose(2, 3, 2, "same", activation="selu")(layers.MaxPool2D(padding="same")(x))
    x = layers.UpSampling2D(interpolation="bilinear")(layers.UpSampling2D()(x))
    x = layers.Conv2D(4, 2, groups=2)(layers.Cropping2D(((1, 4), (3, 0)))(x))
    model = stirred(keras.Model(image, layers.GlobalMaxPooling2D()(layers.GroupNormalization(2)(x))))
    model.export(str(folder / "saved_model"), verbose=False)
    saved(folder)


def branching(x, ids):
    def positive():
        return tf.cond(tf.reduce_max(x) > 1.8, lambda: (x * 2, ids), lambda: (x[:, :1], ids + 1))

    # The first branch would fail on every batch that takes the second.
    safe = tf.cond(tf.size(ids) < 5, lambda: tf.gather([1.0, 2, 3], tf.range(tf.size(ids))), lambda: x[:, 0])
    chosen = tf.switch_case(tf.size(ids) - 3, [lambda: x + 1, lambda: x - 1, lambda: -x])
    return (*tf.cond(tf.reduce_sum(x * x) > 0, positive, lambda: (x, ids)), safe, chosen)


BRANCHING = tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([None], tf.int32, "ids")


def branches_lowered(folder):
    frozen(folder, branching, *BRANCHING)


def branches_as_functions(folder):
    frozen(folder, branching, *BRANCHING, lower=False)


def feature_columns(folder):
    """A TF1 SavedModel, with a partitioned table and a vocabulary among its assets."""
    columns = v1.feature_column
    specs = {
        "colour": tf.TensorSpec([None, 3], tf.string),
        "item": tf.TensorSpec([None, 2], tf.int64),
        "price": tf.TensorSpec([None, 1]),
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        tf.Graph().as_default(),
        v1.Session() as session,
    ):
        vocabulary = Path("colours.txt")
        vocabulary.write_text("blue\ngrün\nred\n", "utf-8")
        inputs = {name: v1.placeholder(spec.dtype, spec.shape, name) for name, spec in specs.items()}
        price = columns.numeric_column("price")
        listed = columns.categorical_column_with_vocabulary_file("colour", str(vocabulary), num_oov_buckets=2)
        hashed = columns.categorical_column_with_hash_bucket("item", 7, tf.int64)
        deep = [
            price,
            columns.bucketized_column(price, [0.0, 1.0]),
            columns.embedding_column(listed, 2, "sqrtn"),
            columns.indicator_column(columns.categorical_column_with_identity("item", 10)),
        ]
        with v1.variable_scope("model", partitioner=v1.fixed_size_partitioner(2)):
            x = columns.input_layer(inputs, deep)
            logit = x @ v1.get_variable("w", [x.shape[1], 1]) + columns.linear_model(inputs, [hashed])
        session.run(v1.tables_initializer())
        for variable in v1.global_variables():
            session.run(variable.assign(RANDOM.standard_normal(variable.shape)))
        outputs = {"score": tf.sigmoid(logit)}
        v1.saved_model.simple_save(
            session, str(folder / "saved_model"), inputs, outputs, v1.tables_initializer()
        )
        record(folder, specs, lambda arrays: session.run(outputs, {inputs[n]: a for n, a in arrays.items()}))


def asset_tables(folder):
    """Tables from a file's columns, from integers to words, and one that is stored with the variables."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("weights.csv").write_text("red,0.5\r\ngrün,-2\r\nblue,7\r\n", "utf-8")
        lookup, module = tf.lookup, tf.Module()
        listed = lookup.TextFileInitializer("weights.csv", tf.string, 0, tf.float32, 1, delimiter=",")
        module.weights = lookup.StaticHashTable(listed, -1.0)
        module.words = lookup.StaticHashTable(lookup.KeyValueTensorInitializer([5, 2], ["five", "two"]), "?")
        module.vectors = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 9.0])
        module.vectors.insert(["grün", "red"], [[1.0, 2.0], [3.0, 4.0]])

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)])
        def serve(colour, item):
            found = {"weight": module.weights[colour], "vector": module.vectors.lookup(colour)}
            return found | {"word": module.words[item], "item": item}

        tf.saved_model.save(module, str(folder / "saved_model"), serve)
    saved(folder)


def reference_variables(folder):
    """A TF1 SavedModel with the variables of before 2017."""
    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.placeholder(tf.int32, [None], "ids")
        partitioner = v1.fixed_size_partitioner(3)
        table = v1.get_variable("table", [10, 2], use_resource=False, partitioner=partitioner)
        outputs = {"rows": v1.nn.embedding_lookup(table, ids, "div")}
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "saved_model"), {"ids": ids}, outputs)
        record(folder, {"ids": ids}, lambda arrays: session.run(outputs, {ids: arrays["ids"]}))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for export in (
        keras_attention,
        keras_preprocessing,
        keras_images,
        branches_lowered,
        branches_as_functions,
        feature_columns,
        asset_tables,
        reference_variables,
    ):
        target = Path(sys.argv[1], export.__name__).resolve()
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True)
        export(target)
