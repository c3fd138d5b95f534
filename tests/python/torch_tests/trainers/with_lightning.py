"""Trains with Lightning."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from torch_tests.trainers.cases import EPOCHS, MAX_NORM


class Module(lightning.LightningModule):
    def __init__(self, case, model):
        super().__init__()
        self.case, self.model = case, model

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.log("loss", self.model(**batch)["loss"], sync_dist=True)

    def configure_optimizers(self):
        optimizer = self.case.optimizer(self)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(case, model, folder, ranks, resuming):
    module, loader = Module(case, model), torch.utils.data.DataLoader(case.data(ranks))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        max_epochs=EPOCHS,
        gradient_clip_val=MAX_NORM,
        accumulate_grad_batches=case.accumulation,
        callbacks=ModelCheckpoint(folder, "best", monitor="loss", mode="max"),
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, loader, loader, ckpt_path=folder / "best.ckpt" if resuming else None)
    last = case.numbers(model)
    if not resuming:
        trainer.validate(module, loader, ckpt_path="best", verbose=False)
    return last
