import asyncio

from kubefit_core.units import KIB, MIB
from kubefit_server.requests.parsing_lanes import Lane, ParsingLanes


async def parse(lanes, size, done, steps=1):
    async with lanes.enter(size):
        for _ in range(steps):
            await asyncio.sleep(0)
        done.append(size)


def test_a_body_waits_for_no_backlog_of_larger_ones():
    async def scene():
        lanes, done = ParsingLanes(), []
        larges = [parse(lanes, 8 * MIB, done, steps=10) for _ in range(3)]
        await asyncio.gather(*larges, parse(lanes, 100 * KIB, done), parse(lanes, 3 * KIB, done))
        return done

    assert asyncio.run(scene()) == [3 * KIB, 8 * MIB, 100 * KIB, 8 * MIB, 8 * MIB]


def test_an_endless_stream_of_smaller_bodies_does_not_starve_a_large_one():
    async def scene():
        lane, done = Lane(), []

        async def client():
            while 1000 not in done and len(done) < 1000:
                await parse(lane, 100, done)

        await asyncio.gather(client(), client(), parse(lane, 1000, done))
        return done.index(1000)

    assert asyncio.run(scene()) <= 30


def test_clients_that_leave_while_waiting_or_as_they_are_admitted_free_the_lane():
    async def scene():
        lane, done = Lane(), []
        async with lane.enter(1):
            tasks = [asyncio.create_task(parse(lane, size, done)) for size in (1, 2, 3)]
            await asyncio.sleep(0)
            tasks[0].cancel()
        tasks[1].cancel()
        await asyncio.wait_for(tasks[2], 5)
        return done, lane.is_taken

    assert asyncio.run(scene()) == ([3], False)
