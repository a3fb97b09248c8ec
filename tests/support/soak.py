"""Mixed calls on eight threads against the simulator, with memory and descriptors watched: make soak"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from support import calls

from accelrt import testing

THREADS, ROUNDS = 8, 10
ALLOWED_GROWTH = 8 << 20


def work(count):
    done = 0
    while done < count:
        uses = {make: make() for make in calls.EVERY}
        quick = [use for make, use in uses.items() if make not in calls.WITH_STAND_INS]
        for use in (*uses.values(), *quick * 200):
            use.run()
            done += 1
        for use in list(uses.values())[::2]:  # the rest are dropped
            use.owner.close()
    return done


def soak(total):
    simulator, readings, done = testing.start(), [], 0
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(ROUNDS):
            done += sum(pool.map(work, [total // (THREADS * ROUNDS)] * THREADS))
            assert (simulator.leaks(), simulator.violations) == ({}, [])
            with open("/proc/self/statm") as statm:
                readings.append(
                    (int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd")))
                )
            print(f"{done:>10} calls  {readings[-1][0] / 2**20:6.1f} MiB  {readings[-1][1]} descriptors", flush=True)
    assert readings[-1][0] - readings[1][0] < ALLOWED_GROWTH and len({count for _, count in readings}) == 1
    print("Memory and descriptors are flat.")


if __name__ == "__main__":
    soak(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
