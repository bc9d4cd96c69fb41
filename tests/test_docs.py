"""Every Python block in the docs runs, and so does every example in a docstring."""

import asyncio
import doctest
import importlib
import pathlib
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fedexec as fx

ROOT = pathlib.Path(__file__).parent.parent


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def run(page):
    exec(compile(code_in(page), page.name, "exec"), {"__name__": "__main__"})


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_in(page)]
FIRST_STEPS = [ROOT / "README.md", ROOT / "docs" / "learning.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page):
    run(page)


@pytest.mark.parametrize("page", FIRST_STEPS, ids=lambda page: page.name)
def test_the_page_runs_inside_an_event_loop(page):
    async def main():
        run(page)

    asyncio.run(main())


@pytest.mark.parametrize("page", FIRST_STEPS, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_page_runs_on_two_threads_with_different_executors(page):
    def run_on(strategy):
        with fx.use_executor(strategy):
            run(page)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_on, ["local", "jax"]))


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(fx.__path__, "fedexec.")]
    known = {"fx": fx, "np": np, "synthetic": importlib.import_module("fedexec.data").synthetic}
    results = [doctest.testmod(importlib.import_module(name), extraglobs=known) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
