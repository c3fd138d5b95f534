"""EmbeddingCollection, and prefetching."""

import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import ROWS, assert_close, column, reference_for, rows_of, wavy


class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor that the collection reads."""

    def __init__(self, bags, weights=None):
        self._bags = bags
        self._weights = weights

    def keys(self):
        return list(self._bags)

    def values(self):
        return torch.tensor([i for bags in self._bags.values() for bag in bags for i in bag])

    def lengths(self):
        return torch.tensor([len(bag) for bags in self._bags.values() for bag in bags]).int()

    def weights_or_none(self):
        return self._weights


class UnevenJagged(Jagged):
    def stride_per_key(self):
        return [len(bags) for bags in self._bags.values()]


def kinds(calls):
    return [kind for kind, _ in calls]


@pytest.fixture
def counting(make_table):
    """Makes a table in which row i is i."""

    def make():
        table = make_table()
        table.assign(range(10), torch.arange(10.0)[:, None])
        return table

    return make


def test_26_tables_train_as_in_pytorch_with_one_lookup_and_one_push_a_step(random_table, calls):
    tables = [random_table(dim=1 + i % 5, optimizer=rowbank.SGD(lr=0.1)) for i in range(26)]
    ours = rb.EmbeddingCollection(tables, mode="mean")
    theirs = {table.name: reference_for(table, nn.EmbeddingBag) for table in tables}
    optimizers = rb.Optimizer(ours), torch.optim.SGD([t.weight for t in theirs.values()], 0.1)
    for _ in range(10):
        batch = {name: (torch.randint(ROWS, (9,)), torch.tensor([0, 2, 2, 5])) for name in theirs}
        wavy(torch.cat(list(ours(batch).values()), 1)).backward()
        wavy(torch.cat([layer(*batch[name]) for name, layer in theirs.items()], 1)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert kinds(calls) == ["lookup", "push"] * 10
    for name, layer in theirs.items():
        assert_close(rows_of(ours[name]), rows_of(layer))


def test_features_may_mix_layers_share_a_table_and_have_any_name(counting):
    shared = counting()
    collection = rb.EmbeddingCollection(
        {"items": shared, "user.seen": rb.EmbeddingBag(shared, "sum"), "": counting()}
    )
    optimizer = rb.Optimizer(collection)
    weighted = [torch.tensor([2, 3]), torch.tensor([0]), torch.tensor([1.0, 10.0])]
    found = collection({"user.seen": weighted, "items": torch.tensor([2])})
    assert [(name, rows.tolist()) for name, rows in found.items()] == [
        ("items", [[2]]),
        ("user.seen", [[32]]),
    ]
    sum(found.values()).sum().backward()
    optimizer.step()
    assert column(shared, [2, 3]) == [0, -7]
    assert shared.describe().step == 1
    assert list(collection) == list(collection.keys()) == ["items", "user.seen", ""]


def test_a_result_that_the_loss_does_not_use_is_no_step_for_its_table(make_table):
    collection = rb.EmbeddingCollection({"a": make_table(), "b": make_table()})
    optimizer = rb.Optimizer(collection)
    collection({"a": [1], "b": [1]})["a"].sum().backward()
    optimizer.step()
    assert [collection[name].table.describe().step for name in "ab"] == [1, 0]


def test_tables_of_two_connections_train_together(server, make_table):
    first, second = make_table(), make_table()
    with rowbank.connect(server) as other:
        features = {"a": first, "b": other.table(second.name), "c": other.table(first.name)}
        collection = rb.EmbeddingCollection(features)
        optimizer = rb.Optimizer(collection)
        sum(collection(dict.fromkeys("abc", torch.tensor([1]))).values()).backward()
        optimizer.step()
    assert column(first, [1]) + column(second, [1]) == [-2, -1]
    assert first.describe().step == 1


def test_a_keyed_jagged_tensor_is_split_by_key(counting, calls):
    collection = rb.EmbeddingCollection(
        {"a": counting(), "b": counting(), "flat": rb.Embedding(counting())}, mode="sum"
    )
    bags = {"b": [[1, 2], [], [3]], "other": [[9], [9], []], "flat": [[7], [], [8, 9]]}
    found = collection(Jagged({**bags, "a": [[], [4, 4], [5]]}))
    assert {name: rows[:, 0].tolist() for name, rows in found.items()} == {
        "a": [0, 8, 5],
        "b": [3, 0, 3],
        "flat": [7, 8, 9],
    }
    assert kinds(calls) == ["lookup"]


def test_a_keyed_jagged_tensor_may_have_weights_and_uneven_batches(counting):
    collection = rb.EmbeddingCollection({"a": counting(), "b": counting()}, mode="sum")
    optimizer = rb.Optimizer(collection)
    weights = torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    found = collection(UnevenJagged({"a": [[5, 6]], "b": [[7], [8]]}, weights))
    assert [found["a"].tolist(), found["b"].tolist()] == [[[17]], [[21], [32]]]
    torch.cat(list(found.values())).sum().backward()
    optimizer.step()
    assert weights.grad.tolist() == [5, 6, 7, 8]
    assert column(collection["b"].table, [7, 8]) == [4, 4]


def test_deduplicated_bags_of_a_keyed_jagged_tensor_go_back_to_their_samples(counting):
    collection = rb.EmbeddingCollection({"a": counting()}, mode="sum")
    jagged = UnevenJagged({"other": [[1]], "a": [[5, 1], [2]]})
    jagged.inverse_indices_or_none = lambda: (["other", "a"], torch.tensor([[0, 0, 0], [1, 0, 1]]))
    assert collection(jagged)["a"].tolist() == [[2], [6], [2]]


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        ({"typo": [1]}, KeyError, r"no feature 'typo'.*\['a'\]"),
        ({"a": (torch.tensor([1]), torch.tensor([0]))}, ValueError, "'a' has 2 inputs"),
        (torch.tensor([1]), TypeError, "dict of features"),
        (Jagged({"b": [[1]]}), KeyError, "has no 'a'"),
        (Jagged({"a": [[1]], "b": [[1], [2]]}), ValueError, "do not divide"),
    ],
)
def test_bad_features_are_refused(make_table, features, error, message):
    with pytest.raises(error, match=message):
        rb.EmbeddingCollection({"a": make_table()})(features)


def test_a_list_cannot_name_a_table_twice(make_table):
    with pytest.raises(ValueError, match="twice"):
        rb.EmbeddingCollection([make_table()] * 2)


def test_a_prefetched_batch_is_not_read_again_and_trains_as_usual(twins, calls):
    batches = [torch.tensor([i, i, i + 10]) for i in range(6)]  # No row is in two of them.
    twins.ours.embedding.prefetch(batches[0], max_staleness=1)
    for batch, coming in zip(batches, [*batches[1:], None], strict=True):
        if coming is not None:
            twins.ours.embedding.prefetch(coming, max_staleness=1)
        for side in twins:
            side.train(batch)
    assert "lookup" not in kinds(calls)
    twins.assert_same()


@pytest.mark.parametrize(
    ("max_staleness", "steps", "expected"), [(1, 1, {-1, -2}), (1, 2, {-3}), (0, 1, {-2})]
)
def test_prefetched_rows_lack_at_most_the_stated_steps(
    make_table, calls, max_staleness, steps, expected
):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([1])).sum().backward()
    optimizer.step()
    layer.prefetch(torch.tensor([1]), max_staleness=max_staleness)
    for _ in range(steps):
        optimizer.step()
    calls.clear()
    assert layer(torch.tensor([1])).item() in expected
    assert kinds(calls) == (["lookup"] if steps > max_staleness else [])


def test_a_prefetch_leaves_no_row_stale_unless_asked_to(make_table, calls):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer)
    for step in range(20):
        layer.prefetch([1, 2])
        rows = layer([1, 2])
        assert rows.flatten().tolist() == [-step] * 2
        layer.prefetch([1, 2])
        rows.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert kinds(calls)[:4] == ["look ahead", "lookup", "look ahead", "push"]


def test_a_prefetch_serves_only_an_equal_input_and_only_once(counting, calls):
    layer = rb.EmbeddingBag(counting(), "sum")
    ids, offsets, weights = torch.tensor([1, 2]), torch.tensor([0, 1]), torch.tensor([1.0, 1.0])
    layer.prefetch(ids, offsets, weights, max_staleness=1)
    ids[0] = 5
    assert layer(ids, offsets, weights).tolist() == [[5], [2]]
    ids[0] = 1
    assert layer(ids, offsets * 2, weights).tolist() == [[3], [0]]
    assert layer(ids, offsets, weights * 2).tolist() == [[2], [4]]
    calls.clear()
    for _ in range(2):
        assert layer(ids, offsets, weights).tolist() == [[1], [2]]
    assert kinds(calls) == ["lookup"]


def test_a_collection_prefetches_in_one_round_trip(counting, calls):
    collection = rb.EmbeddingCollection({"a": counting(), "b": rb.EmbeddingBag(counting(), "max")})
    optimizer = rb.Optimizer(collection)
    batch = {"a": torch.tensor([4]), "b": torch.tensor([[2, 3]])}
    with torch.no_grad():
        collection.prefetch(batch, max_staleness=1)
    loss = sum(collection(batch).values())
    loss.backward()
    optimizer.step()
    assert kinds(calls) == ["prefetch", "push"]
    assert loss.item() == 7
    assert column(collection["b"].table, [2, 3]) == [2, 2]


@pytest.mark.parametrize("max_staleness", [0, 1])
def test_the_error_of_a_prefetch_reaches_the_call_that_uses_it(make_table, max_staleness):
    layer = rb.Embedding(make_table(rows=3))
    layer.prefetch([999], max_staleness=max_staleness)
    assert layer([1]).tolist() == [[0]]
    with pytest.raises(IndexError, match="999"):
        layer([999])
