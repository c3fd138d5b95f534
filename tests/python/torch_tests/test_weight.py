"""A table's weight and its gradient, used as tensors."""

import copy
import operator

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import DIM, ROWS, Plain, assert_close, batch, column, fit, numbers_of, wavy

IDS = torch.tensor([[1, 2], [-1, 1]])
READS = {
    "shape": lambda w: torch.tensor([w.size(0), *w.shape, w.ndim, w.numel(), len(w), *w.stride()]),
    "row": lambda w: w[3],
    "rows": lambda w: w[IDS],
    "list": lambda w: w[[4, 4], 1:],
    "slice": lambda w: w[2:20:3, 1],
    "mask": lambda w: w[torch.arange(ROWS) % 2 == 0],
    "column": lambda w: w[..., 0],
    "select": lambda w: w.index_select(0, torch.tensor([5, 1, 5])),
    "transpose": lambda w: torch.ones(2, DIM) @ w.T,
    "linear": lambda w: functional.linear(torch.ones(DIM), w),
    "lookup": lambda w: functional.embedding(IDS.abs(), w, padding_idx=2),
    "bags": lambda w: functional.embedding_bag(IDS.abs(), w, mode="max", padding_idx=2),
    "norm": lambda w: w.norm(dim=1) + w.square().sum(),
    "cat": lambda w: torch.cat([w, w.view(-1, DIM) * 2]),
    "double": lambda w: w.double(),
    "like": lambda w: torch.ones_like(w) + w.new_ones(DIM) + torch.ones(1).double().to(w),
    "detached": lambda w: w.detach().clone() + w.data,
    "numpy": lambda w: torch.tensor(np.asarray(w.detach()) + w.detach().cpu().numpy()),
    "iterated": lambda w: torch.stack(list(w)) + torch.tensor(w.tolist()),
}


@pytest.mark.parametrize("read", READS)
def test_reading_gives_the_same_numbers_and_the_same_gradient(both, read):
    def use(model):
        result = READS[read](model.embedding.weight)
        (wavy(result) + wavy(model(IDS.abs()))).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return result.detach().clone()

    both(use)


def set_through_state_dict(layer):
    layer.state_dict()["weight"].mul_(0.5)


WRITES = {
    "normal": lambda layer: nn.init.normal_(layer.weight, std=0.1),
    "xavier": lambda layer: nn.init.xavier_uniform_(layer.weight),
    "kaiming": lambda layer: nn.init.kaiming_uniform_(layer.weight),
    "truncated": lambda layer: nn.init.trunc_normal_(layer.weight),
    "orthogonal": lambda layer: nn.init.orthogonal_(layer.weight),
    "eye": lambda layer: nn.init.eye_(layer.weight),
    "reset": lambda layer: layer.reset_parameters(),
    "data": lambda layer: setattr(layer.weight, "data", torch.randn(ROWS, DIM)),
    "copy": lambda layer: layer.weight.data.copy_(torch.arange(DIM)),
    "row": lambda layer: layer.weight.data[3].zero_(),
    "rows": lambda layer: operator.setitem(layer.weight.data, IDS[0], torch.ones(DIM)),
    "columns": lambda layer: layer.weight.detach()[:, 1:].T.uniform_(),
    "added": lambda layer: layer.weight.data.index_add_(
        0, torch.tensor([1, 1]), torch.ones(2, DIM)
    ),
    "clamp": lambda layer: layer.weight.data.clamp_(-0.1, 0.1),
    "out": lambda layer: torch.mul(layer.weight.data, 2, out=layer.weight.data),
    "vector": lambda layer: nn.utils.vector_to_parameters(
        torch.arange(ROWS * DIM) / 9, layer.parameters()
    ),
    "state_dict": set_through_state_dict,
}


@pytest.mark.parametrize("write", WRITES)
def test_writing_sets_the_rows_and_keeps_the_optimizers_state(both, write):
    def use(model):
        optimizer = torch.optim.Adagrad(model.parameters())
        fit(model, optimizer, [0])
        WRITES[write](model.embedding)
        fit(model, optimizer, [1])

    both(use, lambda: Plain(padding_idx=2))


def test_initializing_in_a_loop_over_modules_or_parameters_sets_the_rows(make_table):
    model = nn.Sequential(rb.Embedding(make_table(rows=2)), rb.EmbeddingBag(make_table(rows=2)))
    for parameter in model.parameters():
        nn.init.constant_(parameter, 3)
    model.apply(lambda one: nn.init.ones_(one.weight) if isinstance(one, nn.Embedding) else None)
    assert [column(layer.table, [0, 1]) for layer in model] == [[1, 1], [3, 3]]
    assert isinstance(model[1], nn.EmbeddingBag)
    assert isinstance(model[1].weight, nn.Parameter)


def test_a_view_shows_later_steps_as_it_does_in_pytorch(both):
    def use(model):
        views = (
            model.embedding.weight.detach(),
            model.embedding.weight.data[3],
            model.state_dict()["embedding.weight"],
        )
        fit(model, torch.optim.SGD(model.parameters(), 0.1), range(2))
        return [view.clone() for view in views]

    both(use)


def test_changes_that_would_be_lost_or_recorded_are_refused(convert):
    model = convert(Plain())
    weight, before = model.embedding.weight, numbers_of(model)
    for change in (lambda: weight.mul_(2), weight.zero_, lambda: weight[0].fill_(1)):
        with pytest.raises(RuntimeError, match="leaf Variable"):
            change()
    with pytest.raises(ValueError, match="read-only"):
        weight.detach().numpy()[0] = 1
    with pytest.raises(ValueError, match="embedding.*finite"):
        weight.data[:2] = torch.tensor([[1.0], [torch.nan]])
    with pytest.raises(TypeError, match="embedding.*cannot be replaced"):
        model.embedding.weight = nn.Parameter(torch.ones(ROWS, DIM))
    assert_close(numbers_of(model), before)


def test_a_penalty_over_all_parameters_counts_the_table(both):
    def train(model):
        loss = wavy(model(IDS.abs())) + sum(one.square().sum() for one in model.parameters())
        loss.backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return loss.detach()

    both(train)


def test_an_adversarial_step_along_the_gradient_and_back(both):
    def train(model):
        weight = model.embedding.weight
        wavy(model(IDS.abs())).backward()
        backup = weight.data.clone()
        weight.data.add_(0.5 * weight.grad / torch.norm(weight.grad))
        loss = wavy(model(IDS.abs()))
        loss.backward()
        weight.data = backup
        torch.optim.SGD(model.parameters(), 0.1).step()
        return loss.detach()

    both(train)


def test_a_hand_written_step_works_on_a_table_of_any_size(both, any_size):
    def train(model):
        wavy(model(IDS.abs())).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad

    both(train)


GRADIENT_CHANGES = {
    "row": lambda w: w.grad[1].zero_(),
    "item": lambda w: operator.setitem(w.grad, 7, 1.0),
    "mask": lambda w: w.grad.mul_(torch.arange(ROWS)[:, None] % 2),
    "noise": lambda w: w.grad.data.add_(torch.randn_like(w.grad)),
    "decay": lambda w: w.grad.add_(w.data, alpha=0.1),
    "assigned": lambda w: setattr(w, "grad", w.grad.sign() + 1),
    "scaled": lambda w: setattr(w.grad, "data", w.grad.data / 3),
}


@pytest.mark.parametrize("change", GRADIENT_CHANGES)
def test_the_gradient_can_be_read_and_changed_as_a_dense_one(both, change):
    def train(model):
        weight = model.embedding.weight
        wavy(model(IDS.abs())).backward()
        seen = (
            weight.grad.abs().max(),
            weight.grad.mean(),
            weight.grad.isfinite().all(),
            weight.grad.flatten().clone(),
        )
        GRADIENT_CHANGES[change](weight)
        wavy(model(IDS.abs() + 1)).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return seen

    both(train)


def test_to_look_at_the_gradient_moves_no_absent_row(convert):
    model = convert(Plain())
    before = model.embedding.table.to_dense()
    wavy(model(torch.tensor([1]))).backward()
    assert model.embedding.weight.grad[2].tolist() == [0] * DIM
    torch.optim.AdamW(model.parameters()).step()
    assert np.flatnonzero((model.embedding.table.to_dense() != before).any(1)).tolist() == [1]


def test_hooks_get_the_gradient_of_a_whole_backward_pass(both):
    def train(model):
        weight, seen = model.embedding.weight, []
        handle = weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        weight.register_post_accumulate_grad_hook(lambda one: seen.append(one.grad.norm()))
        for _ in range(2):
            wavy(model(IDS.abs()) + model(IDS.abs().T)).backward()
            handle.remove()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return seen

    both(train)


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return weight.square()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


def test_a_custom_autograd_function_takes_the_weight(both):
    def train(model):
        for _ in range(2):
            (wavy(Squared.apply(model.embedding.weight)) + wavy(model(IDS.abs()))).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    both(train)


def test_autograd_gives_the_gradient_and_differentiates_it_again(both):
    def train(model):
        parameters = list(model.parameters())
        first = torch.autograd.grad(wavy(model(IDS.abs())), parameters)
        assert model.embedding.weight.grad is None
        slopes = torch.autograd.grad(wavy(model(IDS.abs())), parameters, create_graph=True)
        sum(slope.square().sum() for slope in slopes).backward()
        torch.optim.SGD(parameters, 0.1).step()
        return [one.to_dense() for one in first]

    both(train, lambda: Plain(padding_idx=2))


def test_a_second_derivative_through_bags_is_refused_by_name(convert):
    layer = convert(nn.EmbeddingBag(ROWS, DIM))
    (slope,) = torch.autograd.grad(wavy(layer(IDS.abs())), [layer.weight], create_graph=True)
    with pytest.raises(rowbank.FailedPreconditionError, match=f"{layer.table.name}.*to_local"):
        slope.square().sum().backward()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(DIM, ROWS)
        self.embedding = nn.Embedding(ROWS, DIM, padding_idx=0)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.mark.parametrize("ties_later", [False, True])
def test_a_tied_decoder_trains_converts_and_saves_as_one_parameter(both, ties_later):
    def train(model):
        if ties_later:
            model.head = nn.Linear(DIM, ROWS)
            model.head.weight = model.embedding.weight
        optimizer = torch.optim.AdamW(model.double().parameters(), 0.01)
        fit(model, optimizer, range(3), lambda n: torch.tensor([n, 0]))
        saved = model.state_dict()
        assert saved["head.weight"].data_ptr() == saved["embedding.weight"].data_ptr()
        assert model.head.weight.data_ptr() == model.embedding.weight.data_ptr()
        return {name: one.clone() for name, one in saved.items()}

    assert len(list(both(train, Tied).parameters())) == 2


@pytest.mark.parametrize("rows", [ROWS + 5, ROWS - 5])
def test_data_of_another_size_resizes_the_table(both, rows):
    def train(model):
        layer = model.embedding
        layer.weight.data = torch.cat([layer.weight.data, torch.ones(5, DIM)])[:rows]
        layer.num_embeddings = rows
        fit(model, torch.optim.Adam(model.parameters()), range(2), lambda _: torch.arange(rows))

    assert both(train).embedding.table.rows == rows


@pytest.mark.parametrize("kind", [rb.Embedding, rb.EmbeddingBag])
def test_a_pretrained_padding_row_keeps_its_values_and_never_trains(make_table, kind):
    rows = torch.randn(ROWS, DIM)
    layer = kind.from_pretrained(rows, make_table(DIM, rows=ROWS, padding_id=1), freeze=False)
    twin = kind.__bases__[1].from_pretrained(rows.clone(), freeze=False, padding_idx=1)
    for one in (layer, twin):
        fit(one, torch.optim.SGD(one.parameters(), 1), range(2), lambda _: IDS.abs())
    assert_close(layer(IDS.abs()), twin(IDS.abs()))
    assert_close(layer.state_dict(), twin.state_dict())
    assert torch.equal(layer.weight[1], rows[1])


def test_a_large_table_serves_what_needs_few_rows_and_refuses_the_rest(bank, new_name):
    layer = rb.Embedding(bank.create_table(new_name(), 64, rows=10**12))
    weight, name = layer.weight, layer.table.name
    nn.init.uniform_(weight, 5, 6)
    weight.data[-1] = 2
    assert (weight.numel(), weight[10**12 - 1, 0].item(), len(layer.table)) == (64 * 10**12, 2, 1)
    assert 5 <= weight[:100].min() < weight[:100].max() < 6
    layer([1]).sum().backward()
    for fetch in (
        weight.sum,
        weight.clone,
        lambda: weight.T,
        lambda: weight[5:],
        lambda: weight.grad + 1,
    ):
        with pytest.raises(rowbank.ResourceExhaustedError, match=f"{name}.*set_max_tensor_bytes"):
            fetch()
    assert name in repr(weight)
    assert layer.half()([1]).dtype == torch.float16


def test_an_open_table_is_indexed_and_initialized_but_not_fetched(make_table):
    layer = rb.Embedding(make_table())
    nn.init.constant_(layer.weight, 4)
    layer.weight.data[-7] += 1
    assert layer.weight[torch.tensor([-7, 2**62])].tolist() == [[5], [4]]
    with pytest.raises(ValueError, match=f"{layer.table.name}.*rows="):
        layer.weight.sum()
    with pytest.raises(rowbank.FailedPreconditionError, match="through its state dict"):
        layer.state_dict()["weight"].mul_(2)


def test_an_average_of_the_model_follows_it(both):
    def train(model):
        swa = torch.optim.swa_utils
        average = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.7))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            fit(model, optimizer, [step])
            average.update_parameters(model)
        return average(batch(0)).detach()

    both(train)


def test_what_was_taken_from_data_keeps_its_values_when_data_is_assigned(both, any_size):
    def swap(model):
        other, weight = copy.deepcopy(model), model.embedding.weight
        fit(model, torch.optim.SGD(model.parameters(), 0.1), range(2))
        backup = weight.data
        weight.data = torch.ones(ROWS, DIM)
        seen = [model(IDS.abs())]
        weight.data = backup
        seen.append(model(IDS.abs()))
        for one, two in zip(model.parameters(), other.parameters(), strict=True):
            one.data, two.data = two.data, one.data
        return [*seen, other(IDS.abs())]

    both(swap)


def test_memory_cannot_be_shared_through_data(convert):
    model = convert(Plain())
    model.decoder, before = nn.Linear(DIM, ROWS), numbers_of(model)
    other = nn.Linear(DIM, ROWS)
    other.weight.data = model.embedding.weight.data
    with pytest.raises(RuntimeError, match="embedding.*clone"):
        other(torch.ones(DIM))
    model.embedding.weight.data = model.decoder.weight.data
    with pytest.raises(rowbank.FailedPreconditionError, match="embedding.*Tie the two"):
        fit(model, torch.optim.SGD(model.parameters(), 0.1), [0])
    assert_close(model.head.weight, before["head.weight"])


def test_all_parameters_are_set_from_one_vector(both):
    def train(model):
        vector = nn.utils.parameters_to_vector(model.parameters()).detach() * 2
        nn.utils.vector_to_parameters(vector, model.parameters())
        fit(model, torch.optim.SGD(model.parameters(), 0.1), [0])

    both(train)


def test_a_parametrization_of_a_converted_layer(both):
    def train(model):
        nn.utils.parametrizations.spectral_norm(model.embedding)
        fit(model, torch.optim.Adam(model.parameters(), 0.1), range(2))
        return model(IDS.abs())

    both(train)
