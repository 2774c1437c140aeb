from tests.ops.samples import Case, floats, rows, with_torch

IMAGES = rows(floats(2, 2, 4, 5))


def functional(name, channels_last=False, padded=(), **keywords):
    def reference(torch, x, *others):
        if channels_last:
            x, *others = (a.movedim(-1, 1) if a.ndim > 1 else a for a in (x, *others))
        y = getattr(torch.nn.functional, name)(torch.nn.functional.pad(x, padded), *others, **keywords)
        return y.movedim(1, -1) if channels_last else y

    return with_torch(reference)


CASES = [
    Case(
        "Conv",
        [IMAGES, floats(3, 2, 3, 3), floats(3)],
        {"kernel": 3, "pad": 1},
        expect=functional("conv2d", padding=1),
    ),
    Case("Conv", [IMAGES, floats(3, 2, 1, 1)], expect=functional("conv2d")),
    Case(
        "Conv",
        [rows(floats(1, 4, 5, 2)), floats(3, 2, 3, 2), floats(3)],
        {"kernel_h": 2, "kernel_w": 3, "stride_h": 2, "stride_w": 1, "pad_t": 1, "pad_r": 2, "order": "NHWC"},
        expect=functional("conv2d", channels_last=True, padded=(0, 2, 1, 0), stride=(2, 1)),
    ),
    Case(
        "Conv",
        [rows(floats(2, 4, 7)), floats(6, 2, 2), floats(6)],
        {"kernels": [2], "dilations": [3], "pads": [1, 0], "group": 2},
        expect=functional("conv1d", padded=(1, 0), dilation=3, groups=2),
    ),
    Case(
        "Conv",
        [rows(floats(1, 1, 3, 3, 4)), floats(2, 1, 2, 1, 2)],
        {"strides": [1, 2, 2]},
        expect=functional("conv3d", stride=(1, 2, 2)),
    ),
    Case(
        "Conv",
        [IMAGES, floats(2, 1, 2, 3)],
        {"legacy_pad": 2, "group": 2},
        expect=functional("conv2d", padded=(1, 1, 0, 1), groups=2),
    ),
    Case(
        "MaxPool",
        [IMAGES],
        {"kernel": 3, "stride": 2, "pad": 1},
        expect=functional("max_pool2d", kernel_size=3, stride=2, padding=1),
    ),
    Case(
        "MaxPool",
        [IMAGES],
        {"kernel": 2, "stride": 2, "legacy_pad": 3, "order": "NHWC"},
        expect=functional("max_pool2d", channels_last=True, kernel_size=2, ceil_mode=True),
    ),
    Case("AveragePool", [IMAGES], {"global_pooling": True}, expect=lambda x: x.mean((2, 3), keepdims=True)),
    *(
        Case(
            "AveragePool",
            [IMAGES],
            {"kernel": 3, "stride": 2, "pad": 1, "legacy_pad": 3, "count_include_pad": counted},
            expect=functional(
                "avg_pool2d", kernel_size=3, stride=2, padding=1, ceil_mode=True, count_include_pad=counted
            ),
        )
        for counted in (False, True)
    ),
]
