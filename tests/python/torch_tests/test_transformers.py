"""The methods of Transformers' models that handle the embeddings, on a tied language model."""

import pytest
import torch
import transformers

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import assert_close
from torch_tests.trainers.cases import Tied

IDS = torch.arange(30)[None]


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    model(IDS, labels=IDS).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return model


@pytest.mark.parametrize("through", [lambda model: model, rb.to_local], ids=["live", "local"])
def test_save_pretrained_keeps_the_trained_embeddings(convert, tmp_path, through):
    expected = train(Tied().plain())(IDS).logits
    through(train(convert(Tied().plain()))).save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_close(loaded(IDS).logits, expected)


def test_save_pretrained_of_a_large_table_never_loads_as_random_rows(convert, limit, tmp_path):
    model = convert(Tied().plain().transformer)
    limit(0)
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModel.from_pretrained(tmp_path)
    with pytest.raises(rowbank.ResourceExhaustedError, match="set_max_tensor_bytes"):
        rb.to_local(model)


@pytest.mark.parametrize("size", [35, 50])
def test_resize_token_embeddings_and_tie_weights(both, size):
    def resize(model):
        train(model).resize_token_embeddings(size, mean_resizing=False)
        model.tie_weights()
        assert model.lm_head.weight is model.get_input_embeddings().weight
        assert model.get_input_embeddings().num_embeddings == model.config.vocab_size == size
        return train(model)(IDS).logits

    assert both(resize, Tied().plain).transformer.wte.table.rows == size


def test_generate_and_gradient_checkpointing(both):
    def run(model):
        model.gradient_checkpointing_enable()
        return train(model).eval().generate(IDS[:, 1:5], max_new_tokens=5, pad_token_id=0)

    both(run, Tied().plain)
