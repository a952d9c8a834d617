"""A plain script that watches itself: its producer thread dies, and the loop waits for ever.

python examples/watch_block.py
"""

import queue
import threading
import time

import hangscope


def produce(batches):
    for number in range(3):
        batches.put(number)


def main():
    batches = queue.Queue()
    threading.Thread(target=produce, args=(batches,)).start()
    try:
        with hangscope.watch(timeout=1):
            with hangscope.section("warm-up", timeout="1m"):
                time.sleep(2)  # Longer than the watch allows, but the section says so.
            for _ in range(5):
                batches.get()
                hangscope.beat()
    except hangscope.HangError as error:
        culprit = error.report["findings"][0]["culprits"][0]
        print(f"caught a hang in {culprit['function']}, at line {culprit['line']}")


if __name__ == "__main__":
    main()
