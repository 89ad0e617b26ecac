import asyncio

from kubefit_operator.cluster.queue import WorkQueue

KEY = ("team", "qwen")


def runs_of(work, then):
    """How often `work(queue, run)` is called, with three workers, by the time `then` is done."""

    async def main():
        runs, running = [], set()

        async def counted(key):
            assert key not in running
            running.add(key)
            runs.append(key)
            try:
                return await work(queue, len(runs))
            finally:
                running.remove(key)

        async def settle():
            for _ in range(100):
                await asyncio.sleep(0)

        queue = WorkQueue(counted)
        workers = [asyncio.create_task(queue.serve()) for _ in range(3)]
        for _ in range(3):
            queue.add(KEY)
        await settle()
        then(queue)
        await settle()
        assert not any(worker.done() for worker in workers)
        return len(runs)

    return asyncio.run(main())


def test_a_key_added_while_it_runs_runs_once_more(caplog):
    async def work(queue, run):
        for _ in range(5 if run == 1 else 0):
            queue.add(KEY)
            await asyncio.sleep(0)

    assert runs_of(work, then=lambda queue: None) == 2
    assert not caplog.records


def test_hurry_wakes_only_keys_that_are_waiting():
    async def waiting(queue, run):
        return 3600

    async def resting(queue, run):
        return None

    assert runs_of(waiting, then=WorkQueue.hurry) == 2
    assert runs_of(resting, then=WorkQueue.hurry) == 1


def test_a_failure_is_retried_with_backoff(caplog):
    async def failing(queue, run):
        raise OSError("the API server is away")

    runs_of(failing, then=WorkQueue.hurry)
    assert [record.args[-1] for record in caplog.records][:2] == [0.5, 1]
