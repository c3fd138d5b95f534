"""The memory network's four tables and its training settings, which both frameworks use."""

import rowbank

DIM = 30
BATCH_SIZE = 30
EPOCHS = 2


def make_tables(bank: rowbank.Bank, words: int) -> list[rowbank.Table]:
    return [
        bank.create_table(
            f"hop{hop}",
            DIM,
            rows=words,
            padding_id=0 if hop == 0 else None,  # That row reads as zeros, and never learns.
            optimizer=rowbank.SGD(lr=0.01, momentum=0.9),
            init=rowbank.Normal(std=0.1),
            reset=True,
        )
        for hop in range(4)
    ]
