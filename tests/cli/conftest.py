import pytest

from dpopt.cli.app import run


@pytest.fixture
def dpopt(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            run(list(map(str, arguments)))
        printed = capsys.readouterr()
        return ending.value.code, printed.out + printed.err

    return call
