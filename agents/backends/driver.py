"""Running a decoder for any number of coroutines. All the searches that are waiting share each forward pass."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from headway.agents.backends.base import T
from headway.agents.backends.models_thread import on_models_thread
from headway.models.decoding.search import Search
from headway.models.decoding.tree_decoder import Job, RunningJob, TreeDecoder

Watcher = Callable[[Sequence[Search]], object]


@dataclass
class _Asked:
    """A job, and the coroutine that waits for it. `error` is what the job, its watcher or its own pass raised."""

    running: RunningJob[Any]
    result: asyncio.Future[Any]
    watch: Watcher | None
    error: Exception | None = None

    def resume(self) -> None:
        """Let the job go on if it can. Its failure is its own, and does not stop the others."""
        try:
            self.running.resume()
        except Exception as error:
            self.error = error

    def report(self) -> None:
        """Give the waiting coroutine its result or its error, or else show it how far the job has got."""
        if self.result.done():  # It was cancelled.
            return
        if self.watch and not (self.error or self.running.ended):
            try:
                self.watch(self.running.searches)
            except Exception as error:
                self.error = error
        if self.error:
            self.result.set_exception(self.error)
        elif self.running.ended:
            self.result.set_result(self.running.result)


def _one_search(start: Callable[[], Search]) -> Job[Search]:
    search = start()
    yield [search]
    return search


class Driver:
    """Advances a decoder for as long as any job waits for it. It may serve one event loop after another."""

    def __init__(self, decoder: TreeDecoder) -> None:
        self._decoder = decoder
        self._waiting: list[_Asked] = []
        self._task: asyncio.Task[None] | None = None

    async def run(self, job: Job[T], watch: Watcher | None = None) -> T:
        """Run a job along with all others, and return its result.

        Args:
            job: Its own code runs between passes, which is the only time at which a tree may grow.
            watch: Is given the job's searches after each pass but the last.
        """
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Asked(RunningJob(job), result, watch))
        if self._task is None or self._task.done() or self._task.get_loop() is not result.get_loop():
            self._task = asyncio.create_task(self._drive())
        return await result

    async def search(self, start: Callable[[], Search], watch: Watcher | None = None) -> Search:
        """Run the one search that `start` makes, and return it once it has ended."""
        return await self.run(_one_search(start), watch)

    async def _drive(self) -> None:
        """Advance all jobs until none is left."""
        under_way: list[_Asked] = []
        try:
            while under_way := [asked for asked in under_way + self._waiting if not asked.result.done()]:
                self._waiting.clear()
                await on_models_thread(self._advance, under_way)
                for asked in under_way:
                    asked.report()
                await asyncio.sleep(0)  # This lets an answered dialogue's next request join the next pass.
        except Exception as error:
            for asked in under_way + self._waiting:
                if not asked.result.done():
                    asked.result.set_exception(error)
        finally:
            self._waiting.clear()

    def _advance(self, under_way: Sequence[_Asked]) -> None:
        """Start the new jobs, make one pass, and resume the jobs whose searches have ended."""
        for asked in under_way:
            if not asked.running.searches:
                asked.resume()
        self._step([asked for asked in under_way if not asked.error])
        for asked in under_way:
            if not asked.error:
                asked.resume()

    def _step(self, together: Sequence[_Asked]) -> None:
        """Make one pass. If it fails, each job gets a pass of its own, so that only those that cause it fail."""
        try:
            self._decoder.step_jobs(asked.running for asked in together)
            return
        except Exception as error:
            for asked in together:
                for search in asked.running.searches:
                    if search.live:
                        search.tree.forget()  # The pass may have left its cache half written.
            if len(together) == 1:
                together[0].error = error
                return
        # This is outside the handler, whose traceback holds the memory of the pass that failed.
        for asked in together:
            self._step([asked])
