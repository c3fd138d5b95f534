"""Moving a model to tables, and back."""

import copy
import io

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from support import ROOT, peak_growth, run_python
from torch_tests.helpers import (
    DIM,
    ROWS,
    Plain,
    assert_close,
    assert_identical,
    fit,
    through_file,
)

IDS = torch.tensor([[1, 2, 3], [3, 3, 3], [0, 2, 2]])


class Scaled(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 3


class Mixed(nn.Module):
    """Has every kind of layer, with padding rows that are not zero."""

    def __init__(self):
        super().__init__()
        self.plain = nn.Embedding(ROWS, DIM, padding_idx=3)
        self.frozen = nn.Embedding.from_pretrained(torch.randn(ROWS, DIM))
        self.scaled = Scaled(ROWS, DIM)
        self.tied = nn.EmbeddingBag(ROWS, DIM, mode="sum", padding_idx=2, include_last_offset=True)
        self.tied.weight = self.plain.weight
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=3) for mode in ("mean", "max")
        )
        self.factors = nn.Parameter(torch.rand(IDS.numel()))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, ids):
        rows = self.plain(ids) + self.frozen(ids) + self.scaled(ids)
        weighted = self.tied(ids.flatten(), torch.tensor([0, 2, 2, 9]), self.factors)
        return rows.sum(1) + weighted + sum(bag(ids) for bag in self.bags)


def test_values_padding_freezing_ties_and_subclasses_move_along(both):
    def train(model):
        fit(model, torch.optim.Adagrad(model.parameters(), 0.1), range(3), lambda n: IDS.roll(n))
        return model(IDS).detach()

    model = both(train, Mixed)
    assert sum(isinstance(one, rb.TableWeight) for one in model.parameters()) == 5
    assert (type(model.plain), type(model.tied), type(model.scaled)) == (
        rb.Embedding,
        rb.EmbeddingBag,
        Scaled,
    )
    assert model.tied.weight is model.plain.weight


def test_tables_are_named_by_prefix_and_path_and_a_filter_leaves_layers_out(bank, convert):
    model = convert(
        Mixed(), filter=lambda path, layer: isinstance(layer, nn.EmbeddingBag) and path != "tied"
    )
    assert [name for name in bank.tables() if name.startswith(convert.prefix)] == [
        convert.prefix + "bags.0",
        convert.prefix + "bags.1",
    ]
    assert type(model.plain) is nn.Embedding
    before = model.bags[0].table
    assert convert(model).bags[0].table is before
    assert type(model.plain) is rb.Embedding


def test_a_layer_on_the_meta_device_becomes_a_table_of_any_size_without_being_built(convert):
    with peak_growth() as grown:
        layer = convert(nn.Embedding(10**11, 64, padding_idx=0, device="meta"))
        rows = layer(torch.arange(0, 10**11, 10**8)).detach()
        fit(layer, torch.optim.Adagrad(layer.parameters()), range(2))
    assert grown() < 200 << 20
    assert not rows[0].any()
    assert rows[1:].std().item() == pytest.approx(1, abs=0.02)
    assert len(layer.table) == ROWS


def held_by_a_view():
    layer = nn.Embedding(2, 2)
    layer.view = layer.weight[0]
    return layer


def with_nan():
    return nn.Embedding.from_pretrained(torch.full((2, 2), torch.nan))


def hooked():
    layer = nn.Embedding(2, 2)
    layer.weight.register_hook(print)
    return layer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Embedding(2, 2, max_norm=1), "max_norm"),
        (lambda: nn.EmbeddingBag(2, 2, scale_grad_by_freq=True), "scale_grad_by_freq"),
        (
            lambda: nn.utils.parametrizations.weight_norm(nn.Embedding(2, 2)),
            "not a plain parameter",
        ),
        (held_by_a_view, "still holds its weight"),
        (hooked, "hooks"),
        (with_nan, "finite"),
    ],
)
def test_a_layer_that_cannot_move_is_named_and_nothing_has_moved(bank, convert, make, message):
    model = nn.ModuleDict({"good": nn.Embedding(2, 2), "bad": make()})
    with pytest.raises(ValueError, match=f"bad'.*{message}"):
        convert(model)
    assert type(model["good"].weight) is nn.Parameter
    assert not any(name.startswith(convert.prefix) for name in bank.tables())


def test_to_local_gives_the_plain_model_back(convert):
    plain = Mixed()
    local = rb.to_local(convert(copy.deepcopy(plain)))
    assert repr(local) == repr(plain)
    assert b"rowbank" not in bytes_of(local).replace(b"torch_tests", b"")
    for model in (plain, local):
        fit(model, torch.optim.Adam(model.parameters()), range(2), lambda _: IDS)
    assert_identical(local.state_dict(), plain.state_dict())


def bytes_of(model):
    file = io.BytesIO()
    torch.save(model, file)
    return file.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        {"init": rowbank.Normal(1, 2), "padding_id": 5},
        {"init": rowbank.TruncatedNormal(std=1), "keys": "string", "padding_key": "5"},
        {"init": rowbank.Uniform(-0.3, 0.7), "dtype": "bfloat16"},
        {"init": rowbank.Constant(3)},
    ],
)
@pytest.mark.parametrize("stored", [0, 1, 1500])
def test_to_local_of_an_open_table_gives_untrained_ids_their_initial_values(
    make_table, options, stored
):
    table = make_table(DIM, **options)
    ids = torch.cat(
        [torch.tensor([5, 0, -1, 2**63 - 1, -(2**63), 5]), torch.randint(-(2**62), 2**62, (2994,))]
    ).view(-1, 3)
    names = np.array(ids.numpy(), str) if "keys" in options else ids
    table.assign(names.reshape(-1)[1 : 1 + stored], torch.randn(stored, DIM))
    model = rb.EmbeddingCollection(
        {"rows": table, **{mode: rb.EmbeddingBag(table, mode) for mode in ("mean", "max")}}
    )
    local, features = (
        through_file(rb.to_local(model), weights_only=False),
        dict.fromkeys(model, names),
    )
    expected = model(features)
    table.bank.drop_table(table.name)
    assert_close(local(features), expected)


def test_to_local_of_sparse_layers_gives_the_same_products(bank, new_name):
    variable = bank.create_sparse(new_name(), torch.randn(6, 5) * (torch.rand(6, 5) < 0.5))
    layer, x = rb.SparseLinear(variable, bias=True), torch.randn(2, 3, 5)
    local = rb.to_local(layer)
    assert_close(torch.export.export(local, (x,)).module()(x), layer(x))
    assert_close(
        local.weight.matrix([4, 0, 4]).to_dense(), layer.weight.matrix([4, 0, 4]).to_dense()
    )


TRACERS = {
    "jit.trace": lambda model, ids: torch.jit.trace(model, ids),
    "jit.script": lambda model, ids: torch.jit.script(model),
    "export": lambda model, ids: torch.export.export(model, (ids,)),
    "strict export": lambda model, ids: torch.export.export(model, (ids,), strict=True),
    "onnx": lambda model, ids: torch.onnx.export(model, (ids,), io.BytesIO(), dynamo=False),
    "vmap": lambda model, ids: torch.vmap(model)(ids),
    "grad": lambda model, ids: torch.func.grad(
        lambda p: torch.func.functional_call(model, p, ids).sum()
    )(dict(model.named_parameters())),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_a_live_table_is_refused_and_its_local_copy_is_traced(convert, tracer):
    if tracer.startswith("jit") and not hasattr(torch.jit, "trace"):
        pytest.skip("this version of PyTorch has no TorchScript")
    model = convert(Plain())
    with (
        torch.no_grad(),
        pytest.raises(Exception, match=rf"(?s){convert.prefix}embedding.*to_local"),
    ):
        TRACERS[tracer](model, IDS)
    TRACERS[tracer](rb.to_local(model), IDS)
    assert isinstance(model.embedding.weight, rb.TableWeight)


@pytest.mark.parametrize("strict", [False, True])
def test_export_is_refused_for_every_kind_of_layer(bank, convert, new_name, random_table, strict):
    class Scaled(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids) * 2

    table, variable = random_table(), bank.create_sparse(new_name(), torch.eye(3))
    for name, layer, given in [
        (convert.prefix + "0", convert(nn.Sequential(Scaled(9, 2))), IDS),
        (table.name, rb.EmbeddingCollection([table]), {table.name: IDS}),
        (variable.name, rb.SparseLinear(variable), torch.ones(3)),
        (variable.name, rb.SparseWeight(variable), torch.ones(3, 1)),
    ]:
        with pytest.raises(Exception, match=rf"(?s){name}.*to_local"):
            torch.export.export(layer, (given,), strict=strict)


def test_a_symbolic_trace_goes_on_using_the_table(both):
    def train(model):
        traced = torch.fx.symbolic_trace(model)
        fit(traced, torch.optim.Adam(traced.parameters(), 0.1), range(2))

    both(train)


def test_the_click_model_runs_in_onnx_runtime_without_a_server(clicks, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import click_model

    counts, categories, labels = click_model.read_clicks(clicks)
    held_out = counts[-500:], categories[-500:]
    with rowbank.local(memory="256MiB", shards=2) as bank:
        adagrad = rowbank.Adagrad(lr=0.05)
        tables = {
            name: bank.create_table(name, click_model.DIM, optimizer=adagrad)
            for name in click_model.FEATURES
        }
        model = click_model.ClickModel(rb.EmbeddingCollection(tables))
        optimizer = torch.optim.Adam(model.parameters())
        for rows in torch.arange(2048).view(-1, 128):
            optimizer.zero_grad()
            model.loss(counts[rows], categories[rows], labels[rows]).backward()
            optimizer.step()
        expected, local = model(*held_out).detach(), rb.to_local(model).eval()
    assert not set(held_out[1].flatten().tolist()) <= set(categories[:2048].flatten().tolist())

    size = {0: torch.export.Dim("batch")}
    example = counts[:3], categories[:3]
    torch.onnx.export(
        local,
        example,
        tmp_path / "click.onnx",
        dynamic_shapes=(size, size),
        verbose=False,
        optimize=False,
    )
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(tmp_path / "click.onnx")
    inputs = {
        one.name: given.numpy() for one, given in zip(session.get_inputs(), held_out, strict=True)
    }
    assert_close(torch.from_numpy(session.run(None, inputs)[0]), expected)


def test_importing_installs_no_hook_and_an_old_pytorch_is_refused():
    code = """
        import sys, torch
        from torch.nn.modules import module
        from torch.optim import optimizer

        def hooks():
            names = {**vars(module), **vars(optimizer)}
            own = (value for name, value in names.items() if name.startswith("_global"))
            return sum(len(value) for value in own if isinstance(value, dict))

        version, torch.__version__ = torch.__version__, "2.8.1"
        try:
            import rowbank.torch
        except ImportError as error:
            print(error)
        torch.__version__, before = version, hooks()
        import rowbank, rowbank.torch as rb
        assert hooks() == before
        with rowbank.local(memory="128MiB", shards=1) as bank:
            rb.convert(torch.nn.Embedding(1, 1), bank)
        assert hooks() > before
    """
    assert "needs PyTorch 2.9 or later, not 2.8.1" in run_python(code).stdout
