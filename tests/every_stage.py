"""What `dvc repro` leaves, for a fraction of the cost: one process imports the libraries once."""

from dvc.repo import Repo

from streetshift.cli import app


def reproduce_in_process():
    with Repo() as repo:
        commands = [stage.cmd.split()[1:] for stage in repo.index.stages if stage.cmd]
    for command in commands:
        app(command, standalone_mode=False)
    with Repo() as repo:
        repo.commit(force=True)


if __name__ == "__main__":
    reproduce_in_process()
