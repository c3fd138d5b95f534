"""Two teams train the same program on one replicated cluster, each with an owner's token."""

import os
import subprocess

import pytest
import torch

import rowbank
import rowbank.torch as rb
from replicated import ReplicatedCluster
from support import python_command

STEPS, SAVED_AT = 40, 15
# It names no namespace, and both teams' tables have the same names.
JOB = f"""
    import os, sys, torch, rowbank, rowbank.torch as rb

    address, seed, save, result = sys.argv[1:]
    rowbank.set_max_tensor_bytes(0)  # The save's rows are then only in its snapshot.
    torch.manual_seed(int(seed))
    model = torch.nn.Sequential(torch.nn.Embedding(500, 8), torch.nn.Linear(8, 1))
    batches = torch.randint(500, ({STEPS}, 64))
    if address:
        rb.convert(model, rowbank.connect(address))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    start = 0
    if address and os.path.exists(save):
        rb.load(save, model, optimizer)
        start = {SAVED_AT}
    for step in range(start, {STEPS}):
        if address and step == {SAVED_AT} and not start:
            rb.save(save, model, optimizer)
            print("saved", flush=True)
            while True:  # It is killed in these steps, which the next run must undo.
                model(batches[0]).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                print("stepped", flush=True)
        (model(batches[step]) - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model(torch.arange(500)).detach(), result)
"""
TEAMS = {"ads": 1, "feed": 2}


def token(who):
    return f"{who}-0123456789abcdef"


def test_two_teams_train_save_are_killed_and_resume_at_once(tmp_path, monkeypatch):
    lines = [f"server {token('servers')}", f"admin {token('operator')}"]
    lines += [f"owner {token(team)} namespace={team}" for team in TEAMS]
    (tmp_path / "tokens").write_text("\n".join(lines))
    monkeypatch.setenv("ROWBANK_TOKEN", token("operator"))

    def start(team, address, result):
        command = python_command(JOB, address, TEAMS[team], tmp_path / team, tmp_path / result)
        environment = os.environ | {"ROWBANK_TOKEN": token(team)}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    with ReplicatedCluster(
        tmp_path / "cluster", flags=[f"--tokens={tmp_path / 'tokens'}"]
    ) as cluster:
        address = cluster.servers[0].address
        jobs = [start(team, address, "never") for team in TEAMS]
        try:
            for job in jobs:
                assert [job.stdout.readline() for _ in range(3)] == [
                    "saved\n",
                    "stepped\n",
                    "stepped\n",
                ]
        finally:
            for job in jobs:
                job.kill()
                job.communicate()
        jobs = [start(team, address, f"{team}.pt") for team in TEAMS]
        jobs += [start(team, "", f"{team}-alone.pt") for team in TEAMS]
        assert [job.communicate(timeout=240)[0] for job in jobs] == [""] * 4
        assert [job.returncode for job in jobs] == [0] * 4
        assert [one["name"] for one in cluster.json("namespace", "list")] == list(TEAMS)
    for team in TEAMS:
        torch.testing.assert_close(
            torch.load(tmp_path / f"{team}.pt"), torch.load(tmp_path / f"{team}-alone.pt")
        )
    assert not torch.allclose(torch.load(tmp_path / "ads.pt"), torch.load(tmp_path / "feed.pt"))


@pytest.mark.parametrize("backup", [False, True])
def test_a_save_loads_in_another_namespace_only_with_its_rows(
    server, new_namespace, tmp_path, limit, backup
):
    limit(0)
    models = [
        rb.Embedding(rowbank.connect(server, namespace=new_namespace(server)).create_table("t", 2))
        for _ in range(2)
    ]
    models[0].table.assign([1], [[3, 4]])
    rb.save(tmp_path, models[0], backup=backup)
    if backup:
        rb.load(tmp_path, models[1])
        assert models[1](torch.tensor([1])).tolist() == [[3, 4]]
    else:
        with pytest.raises(rowbank.NotFoundError, match="in another namespace"):
            rb.load(tmp_path, models[1])


def test_a_job_at_its_quota_saves_again_and_resumes(server, new_namespace, tmp_path):
    def started(bank):
        model = rb.convert(torch.nn.Sequential(torch.nn.Embedding(5000, 8)), bank)
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimizer):
        model(ids).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    ids, namespace = torch.arange(5000), new_namespace(server)
    with rowbank.connect(server, namespace=namespace) as bank:
        model, optimizer = started(bank)
        step(model, optimizer)
        bank.set_quota(bytes=bank.describe_namespace().bytes, tables=1, snapshots=1)
        for _ in range(3):
            rb.save(tmp_path / "last", model, optimizer)
        with pytest.raises(rowbank.ResourceExhaustedError, match="quota of snapshots"):
            rb.save(tmp_path / "another", model, optimizer)
        step(model, optimizer)
        expected = model(ids).detach()
    with rowbank.connect(server, namespace=namespace) as bank:
        model, optimizer = started(bank)
        rb.load(tmp_path / "last", model, optimizer)
        step(model, optimizer)
        assert torch.equal(model(ids), expected)
