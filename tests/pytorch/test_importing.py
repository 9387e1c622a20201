import pickle

import numpy as np
import pytest

import hkm
from hkm import Network, NetworkFeatures
from hkm import layers as L

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
torch.fx.wrap("len")


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.first, self.first_norm = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.second, self.second_norm = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.skip = nn.Sequential(nn.Conv2d(before, after, 1, 2), nn.BatchNorm2d(after)) if stride > 1 else None
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.second_norm(self.second(self.relu(self.first_norm(self.first(x)))))
        y += x if self.skip is None else self.skip(x)
        return self.relu(y)


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = map(Block, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


class Custom(nn.Module):
    """`function(x, *parts)` as a module."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def conv(before=3, after=3, size=3, **options):
    return nn.Conv2d(before, after, size, **{"padding": 1, **options})


def shared_input(x, first, relu):
    return first(x) + relu(x) + x  # the last x has been through the ReLU


def unused_results(x, first):
    y = first(x)
    y.add_(x)
    y.relu_()
    return y


def aliased(x, first):
    y = alias = first(x)
    y += x
    return y + alias


def crossing(x, first, second):
    y = first(x)
    z = second(y) + x
    return torch.cat([y, z, x], dim=1)


def copied(x, first):
    skip = x.clone()
    return first(F.relu(x, inplace=True)) + skip


def scaled_in_place(x, first):
    y = alias = first(x)
    y *= 0.5
    y -= 1
    return y + alias


def flat_copy(x, first):
    y = first(x)
    flat = y.flatten(1)
    return torch.cat([flat, y.relu_().flatten(1)], 1)


def unpacked(x, first, last):
    y = F.adaptive_avg_pool2d(first(x), 1)
    n, channels, _, _ = y.size()
    return last(y.view(n, channels)).view(-1)


class Standardised(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.3]).view(1, 3, 1, 1))
        self.deviation, self.first = torch.tensor([0.2, 0.3, 0.9])[:, None, None], conv()
        self.gain = nn.Parameter(torch.tensor(0.3))

    def forward(self, x):
        x = (x.float() / 2 - self.mean) / self.deviation
        self.kept = self.first(x)
        return x + self.gain * (1 - F.relu(-self.kept))


class Wide(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 5, padding=2)


class Unit(nn.Sequential):
    def __init__(self):
        super().__init__(Wide(), nn.SyncBatchNorm(4).eval(), nn.SiLU(inplace=True))


class Doubled(nn.Linear):
    def forward(self, x):
        return F.linear(x, 2 * self.weight)


def pooling(function):
    return lambda: Custom(lambda x, a, b: b(function(a(x))), conv(), nn.Linear(3, 2)), (3, 9, 8)


IMAGE = (3, 9, 8)
MODULES = {
    "one layer": (conv, IMAGE),
    "perceptron": (lambda: nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.GELU(), nn.Linear(7, 2)), (5,)),
    "flatten first": (lambda: nn.Sequential(nn.Flatten(), nn.BatchNorm1d(216), nn.Linear(216, 4), nn.Tanh()), IMAGE),
    "flatten last": (lambda: nn.Sequential(conv(), nn.Dropout2d(), nn.PReLU(), nn.Flatten()), IMAGE),
    "signal": (
        lambda: nn.Sequential(nn.Conv1d(2, 4, 4, 2), nn.MaxPool1d(2), nn.AvgPool1d(2, 1), nn.AdaptiveAvgPool1d(2)),
        (2, 21),
    ),
    "norm after relu": (lambda: nn.Sequential(conv(), nn.LeakyReLU(0.3), nn.BatchNorm2d(3, affine=False)), IMAGE),
    "clips": (lambda: nn.Sequential(conv(), nn.Hardtanh(-0.2, 0.4), conv(), nn.BatchNorm2d(3), nn.ReLU6()), IMAGE),
    "groups": (lambda: nn.Sequential(conv(3, 6, groups=3), conv(6, 4, (1, 2), groups=2, dilation=2)), IMAGE),
    "paddings": (lambda: nn.Sequential(*(conv(padding_mode=mode) for mode in ("reflect", "circular"))), IMAGE),
    "same": (lambda: conv(size=(2, 4), padding="same", padding_mode="circular"), IMAGE),
    "means": (lambda: nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.AvgPool2d(3, 2, 1, count_include_pad=False)), IMAGE),
    "adaptive": (
        lambda: nn.Sequential(nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d(1), conv(size=1, padding=0)),
        IMAGE,
    ),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(conv()), IMAGE),
    "functions": (
        lambda: Custom(lambda x: F.avg_pool2d(F.max_pool2d(F.leaky_relu(x, 0.2), 2), 2).sin().abs().sigmoid()),
        IMAGE,
    ),
    "dropout": (lambda: Custom(lambda x, a: F.dropout(F.relu(a(x)), 0.5, a.training).mean((2, 3)), conv()), IMAGE),
    "view": (lambda: Custom(lambda x, a: a(x.view(x.size(0), -1)), nn.Linear(216, 2)), IMAGE),
    "reshape": (lambda: Custom(lambda x, a: a(x).reshape(x.shape[0], -1).view(-1, 216), conv()), IMAGE),
    "in place": (lambda: Custom(shared_input, conv(), nn.ReLU(inplace=True)), IMAGE),
    "unused results": (lambda: Custom(unused_results, conv()), IMAGE),
    "aliased": (lambda: Custom(aliased, conv()), IMAGE),
    "crossing": (lambda: Custom(crossing, conv(), conv()), IMAGE),
    "norm on a skip": (lambda: nn.Sequential(conv(), Custom(lambda x, a: a(x) + x, nn.BatchNorm2d(3))), IMAGE),
    "smooth": (lambda: nn.Sequential(conv(), nn.ELU(0.5), nn.Softplus(2), nn.SiLU(), nn.Softmax(1)), IMAGE),
    "smooth functions": (lambda: Custom(lambda x: F.silu(F.softplus(F.elu(x))).log_softmax(1)), IMAGE),
    "classifier": (
        lambda: Custom(lambda x, a: F.log_softmax(a(torch.flatten(x, 1)), dim=-1), nn.Linear(216, 4)),
        IMAGE,
    ),
    "copied": (lambda: nn.Sequential(conv(), Custom(copied, conv())), IMAGE),
    "scaled in place": (lambda: Custom(scaled_in_place, conv()), IMAGE),
    "standardised": (Standardised, IMAGE),
    "sum of a list": (lambda: Custom(lambda x, *parts: sum(part(x) for part in parts), conv(), conv(), conv()), IMAGE),
    "len": (lambda: Custom(lambda x: x.view(len(x), -1)), IMAGE),
    "unpacked": (lambda: Custom(unpacked, conv(), nn.Linear(3, 1)), IMAGE),
    "enlarging": (lambda: nn.AdaptiveAvgPool2d((11, 13)), IMAGE),
    "squeeze": pooling(lambda y: F.adaptive_avg_pool2d(y, 1).squeeze()),
    "squeeze twice": pooling(lambda y: F.adaptive_max_pool2d(y, 1).squeeze(-1).squeeze(2)),
    "own size": pooling(lambda y: F.avg_pool2d(y, y.size()[2:]).flatten(1)),
    "own sizes": pooling(lambda y: F.max_pool2d(y, kernel_size=(y.size(2), y.shape[-1])).flatten(1)),
    "mean twice": pooling(lambda y: y.mean(3).mean(dim=2)),
    "flat mean": pooling(lambda y: y.flatten(2).mean(-1)),
    "max twice": pooling(lambda y: torch.max(y, dim=3)[0].max(2).values),
    "max over time": (lambda: Custom(lambda x, a: a(x).max(dim=-1)[0], nn.Conv1d(2, 4, 3)), (2, 9)),
    "resnet18": (resnet18, (3, 40, 40)),
}


def trained(make, shape):
    """A module whose batch norms have statistics, scales and shifts of their own."""
    torch.manual_seed(0)
    module = make()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.momentum = None
            for parameter in part.parameters():
                nn.init.uniform_(parameter, 0.3, 1)
    with torch.no_grad():
        module(torch.randn(16, *shape) + 0.3)
    return module


def check(network, module, shape):
    X = torch.randn(3, *shape)
    last = X.movedim(1, -1).numpy()
    found = NetworkFeatures(network, normalize=False, input_shape=last.shape[1:]).fit_transform(last)
    with torch.no_grad():
        wanted = module.eval()(X)
    np.testing.assert_allclose(found, wanted.reshape(3, *wanted.shape[1:], 1).movedim(1, -1).flatten(1), atol=1e-4)


@pytest.mark.parametrize(("make", "shape"), MODULES.values(), ids=MODULES)
def test_the_network_computes_what_the_module_does(make, shape):
    module = trained(make, shape)
    network = hkm.torch.from_module(module)
    assert all(part.training for part in module.modules())
    check(network, module, shape)
    check(network, hkm.torch.to_module(network, (*shape[1:], shape[0])), shape)


def test_subclasses_and_wrappers_are_read_as_what_they_compute():
    module = Unit()
    check(hkm.torch.from_module(nn.DataParallel(module)), module, IMAGE)


def test_the_module_is_left_as_it_was():
    module = Standardised()
    network = hkm.torch.from_module(module)
    assert not hasattr(module, "kept")
    check(network, pickle.loads(pickle.dumps(module)), IMAGE)


def test_a_slice_is_the_modules_own_start_and_survives_a_file(tmp_path):
    module = trained(lambda: nn.Sequential(conv(), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), conv()), IMAGE)
    network = hkm.torch.from_module(module)
    assert [type(layer) for layer in network] == [L.Conv, L.Relu, L.Pool, L.Conv]
    hkm.save(NetworkFeatures(network[:3]), tmp_path / "start.hkm")
    check(hkm.load(tmp_path / "start.hkm").network, module[:4], IMAGE)


def test_a_linear_layer_may_follow_a_module_with_a_group():
    inner = hkm.torch.to_module(Network([L.Conv(3), L.Relu(), L.Flatten()], group="flip"), (9, 8, 3), 2, random_state=0)
    module = trained(lambda: nn.Sequential(inner, nn.Dropout(), nn.Linear(144, 3)), IMAGE)
    network = hkm.torch.from_module(module)
    assert network.group == "flip"
    check(network, module, IMAGE)
    with pytest.raises(hkm.InputError, match="only linear layers can follow"):
        hkm.torch.from_module(nn.Sequential(inner, nn.ReLU()))
    with pytest.raises(hkm.InputError, match="must come first"):
        hkm.torch.from_module(nn.Sequential(conv(), inner))
    spread = hkm.torch.to_module(Network([L.Dense(width=2)], group="reverse", spread=True), (4,))
    with pytest.raises(hkm.InputError, match="no layer can follow"):
        hkm.torch.from_module(Custom(lambda x, a: a(x) + 1, spread))


def hooked():
    module = conv()
    module.register_forward_hook(lambda module, inputs, output: 2 * output)
    return module


def dense_block(x, *parts):
    outputs = [x]
    for part in parts:
        outputs.append(part(torch.cat(outputs, 1)))
    return outputs[-1]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Sequential(conv(), nn.Mish()), r"Mish \('1'\)"),
        (lambda: nn.LayerNorm(3), "LayerNorm"),
        (lambda: nn.ConvTranspose2d(3, 3, 2), "ConvTranspose2d"),
        (lambda: nn.GELU("tanh"), "exact form"),
        (lambda: nn.MaxPool2d(2, ceil_mode=True), "ceil_mode"),
        (lambda: Custom(lambda x: F.max_pool2d(x, 2, dilation=2)), "max_pool2d: .*dilation"),
        (lambda: nn.BatchNorm2d(3, track_running_stats=False), "depends on the batch"),
        (lambda: conv(stride=2, padding_mode="reflect"), "keep the size"),
        (lambda: nn.Sequential(conv(), nn.Linear(8, 3)), "last axis"),
        (lambda: nn.Flatten(2), "batch axis"),
        (lambda: Custom(lambda x: x * 2), "mul: .*next to a convolution"),
        (lambda: Custom(lambda x, a: x * a(x).sigmoid(), conv()), "mul: two branches"),
        (lambda: Custom(lambda x, a: 1 / a(x), conv()), "divisor"),
        (lambda: Custom(lambda x, a: a(x) + torch.ones(3), conv()), "add: .*one for each channel"),
        (lambda: Custom(lambda x, a: a(x - torch.arange(3)), conv()), "channels first"),
        (lambda: Custom(flat_copy, conv()), "relu_: it changes, in place"),
        (lambda: Custom(lambda x: F.avg_pool2d(x, x.size(3))), "adaptive_avg_pool2d"),
        (lambda: Custom(lambda x, a: a(x).mean(3).sum(2), conv()), "all positions"),
        (lambda: nn.Sequential(conv(), nn.Softmax(-1)), "dim=1"),
        (lambda: Custom(lambda x, a: a(x).squeeze(1), conv(3, 1)), "squeeze"),
        (lambda: Doubled(3, 3), "linear: .*as a module"),
        (lambda: Custom(lambda x: torch.add(x, x, alpha=2)), "plain sum"),
        (lambda: Custom(lambda x: torch.cat([x, x])), "only channels"),
        (lambda: Custom(lambda x: x.view(x.size(1), -1)), "view"),
        (lambda: Custom(lambda x, a: a(x).mean(1), conv()), "all positions"),
        (lambda: Custom(lambda x, a: a(x) + a(x).mean((2, 3), keepdim=True), conv()), "same positions"),
        (lambda: Custom(lambda x: F.dropout(x)), "dropout: .*training=self.training"),
        (lambda: Custom(lambda x: x if x.sum() > 0 else -x), "cannot trace Custom"),
        (lambda: Custom(lambda x: (x, x)), "one tensor"),
        (lambda: Custom(dense_block, *(conv(3 * k) for k in range(1, 31))), "cross too often"),
        (hooked, "hooks"),
        (lambda: "resnet", "must be a torch.nn.Module"),
    ],
)
def test_what_has_no_layer_is_refused_by_name(make, words):
    with pytest.raises(hkm.InputError, match=words):
        hkm.torch.from_module(make())
