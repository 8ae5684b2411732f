"""Contracts: checks of a callback, written as @lines in its docstring."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any
from unittest import TestCase, TestResult

from twisted.python.failure import Failure

from crawlkit import Request, Spider
from crawlkit.utils.eras import parameters
from crawlkit.utils.log import failure_to_exc_info
from crawlkit.utils.spider import with_output

_CONTRACT_LINE = re.compile(r"^[ \t]*@(\w+)(.*)$", re.MULTILINE)


class Contract:
    """One @line. Subclasses set `name` and define any of three methods.

    `adjust_request_args` shapes the sample request, `pre_process(response)` checks what the
    callback gets, and `post_process(output)` what it gives. A check raises ContractFail.
    """

    name: str
    request_cls: type[Request] | None = None

    def __init__(self, method: Callable[..., Any], *args: Any) -> None:
        self.args = args
        self.testcase_pre = _Check(method, f"@{self.name} pre-hook")
        self.testcase_post = _Check(method, f"@{self.name} post-hook")

    def adjust_request_args(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of the sample request, changed as this line asks."""
        return args

    def add_pre_hook(self, request: Request, results: TestResult) -> Request:
        """Have the request's callback run `pre_process` first."""
        check = getattr(self, "pre_process", None)
        if check is None:
            return request
        callback = _callback_of(request)

        @wraps(callback)
        def checked(response: Any, **cb_kwargs: Any) -> Any:
            self.testcase_pre.perform(check, response, results)
            return with_output(callback(response, **cb_kwargs), list)

        request.callback = checked
        return request

    def add_post_hook(self, request: Request, results: TestResult) -> Request:
        """Have the request's callback run `post_process` on its output."""
        check = getattr(self, "post_process", None)
        if check is None:
            return request
        callback = _callback_of(request)

        def check_output(output: list[Any]) -> list[Any]:
            self.testcase_post.perform(check, output, results)
            return output

        @wraps(callback)
        def checked(response: Any, **cb_kwargs: Any) -> Any:
            return with_output(callback(response, **cb_kwargs), check_output)

        request.callback = checked
        return request


class ContractsManager:
    """Turn a spider's contracts into requests whose callbacks report to a TestResult."""

    def __init__(self, contracts: Iterable[type[Contract]]) -> None:
        self.contracts = {contract.name: contract for contract in contracts}

    def tested_methods_from_spidercls(self, spidercls: type[Spider]) -> list[str]:
        """Return the names of the methods that have a contract."""
        methods = inspect.getmembers(spidercls, inspect.isroutine)
        return [name for name, method in methods if self._lines(method)]

    def extract_contracts(self, method: Callable[..., Any]) -> list[Contract]:
        lines = self._lines(method)
        if unknown := [name for name, _ in lines if name not in self.contracts]:
            raise KeyError(f"@{unknown[0]} is no contract. Add yours to SPIDER_CONTRACTS.")
        return [self.contracts[name](method, *rest.split()) for name, rest in lines]

    def from_spider(self, spider: Spider, results: TestResult) -> list[Request | None]:
        requests = []
        for name in self.tested_methods_from_spidercls(type(spider)):
            method = getattr(spider, name)
            try:
                requests.append(self.from_method(method, results))
            except Exception:
                _Check(method, "contract").report_error(results)
        return requests

    def from_method(self, method: Callable[..., Any], results: TestResult) -> Request | None:
        """Return the sample request for `method`, or None if its contracts give no URL."""
        contracts = self.extract_contracts(method)
        request_class = next((c.request_cls for c in contracts[::-1] if c.request_cls), Request)
        arguments = {**_default_arguments(request_class), "callback": method, "dont_filter": True}
        for contract in contracts:
            arguments = contract.adjust_request_args(arguments)
        if not arguments.get("url"):
            return None
        request = request_class(**arguments)
        # Each hook wraps the last, so this runs both kinds in the order they were written.
        for contract in contracts[::-1]:
            request = contract.add_pre_hook(request, results)
        for contract in contracts:
            request = contract.add_post_hook(request, results)
        _report_errors(request, method, results)
        return request

    def _lines(self, method: Callable[..., Any]) -> list[tuple[str, str]]:
        """Return the docstring's @lines, unless none is a contract, as with @param."""
        lines = _CONTRACT_LINE.findall(method.__doc__ or "")
        return lines if any(name in self.contracts for name, _ in lines) else []


class _Check(TestCase):
    """One line of the report."""

    def __init__(self, method: Callable[..., Any], label: str) -> None:
        super().__init__()
        spider = getattr(method, "__self__", None)
        self._title = f"[{getattr(spider, 'name', '')}] {method.__name__} ({label})"

    def __str__(self) -> str:
        return self._title

    def shortDescription(self) -> None:
        """Keep unittest from adding a line of its own under the title."""

    def perform(self, check: Callable[[Any], Any], value: Any, results: TestResult) -> None:
        results.startTest(self)
        try:
            if inspect.iscoroutinefunction(check) or inspect.isasyncgenfunction(check):
                raise TypeError(f"{check.__qualname__} must be a plain method, not an async one")
            check(value)
        except AssertionError:
            results.addFailure(self, sys.exc_info())
        except Exception:
            self.report_error(results)
        else:
            results.addSuccess(self)
        results.stopTest(self)

    def report_error(self, results: TestResult, failure: Failure | None = None) -> None:
        results.addError(self, failure_to_exc_info(failure) or sys.exc_info())


def _callback_of(request: Request) -> Callable[..., Any]:
    assert request.callback is not None
    return request.callback


def _default_arguments(request_class: type[Request]) -> dict[str, Any]:
    declared = parameters(request_class).values()
    return {p.name: p.default for p in declared if p.default is not p.empty}


def _report_errors(request: Request, method: Callable[..., Any], results: TestResult) -> None:
    """Make `request` yield nothing to the crawl, and send its errors to the report."""
    callback = _callback_of(request)

    async def wait_for(pending: Any) -> None:
        try:
            await pending
        except Exception:
            _Check(method, "callback").report_error(results)

    @wraps(callback)
    def contained(response: Any, **cb_kwargs: Any) -> Any:
        try:
            pending = with_output(callback(response, **cb_kwargs), lambda output: None)
        except Exception:
            _Check(method, "callback").report_error(results)
            return None
        return pending and wait_for(pending)

    request.callback = contained
    request.errback = lambda failure: _Check(method, "errback").report_error(results, failure)
