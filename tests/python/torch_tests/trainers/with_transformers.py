"""Trains with the Transformers Trainer."""

import transformers

from torch_tests.trainers.cases import EPOCHS, MAX_NORM, Tied


def train(case, model, folder, ranks, resuming):
    last = {}

    class Recorder(transformers.TrainerCallback):
        def on_epoch_end(self, *arguments, **options):
            last.update(case.numbers(model))

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=case.accumulation,
        learning_rate=1e-4,
        max_grad_norm=MAX_NORM,
        eval_strategy="epoch",
        save_strategy="no" if resuming else "epoch",
        prediction_loss_only=True,
        load_best_model_at_end=not resuming,
        metric_for_best_model="loss",
        greater_is_better=True,
        report_to="none",
        disable_tqdm=True,
    )
    data = case.data(ranks)
    optimizer = None if isinstance(case, Tied) else case.optimizer(model)
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[Recorder()],
        optimizers=(optimizer, None),
    )
    trainer.train(str(folder / f"checkpoint-{case.steps_per_epoch}") if resuming else None)
    return last
