"""Trains with Accelerate."""

import accelerate
import torch

from torch_tests.trainers.cases import EPOCHS, MAX_NORM


def train(case, model, folder, ranks, resuming):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=case.accumulation)
    optimizer = case.optimizer(model)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loader = torch.utils.data.DataLoader(case.data(ranks))
    wrapped, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    if resuming:
        accelerator.load_state(folder)
    for epoch in range(resuming, EPOCHS):
        for batch in loader:
            with accelerator.accumulate(wrapped):
                accelerator.backward(wrapped(**batch)["loss"])
                if accelerator.sync_gradients:
                    assert accelerator.clip_grad_norm_(wrapped.parameters(), MAX_NORM) > MAX_NORM
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        if epoch == 0:
            accelerator.save_state(folder)
    last = case.numbers(model)
    if not resuming:
        accelerator.wait_for_everyone()
        accelerator.load_state(folder)
    return last
