"""Runs a node until it is interrupted: callbacks on the main thread, and its worker on another."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import rclpy
from rclpy.duration import Duration
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

POLL_PERIOD = 0.1
"""Seconds between checks of a stop event."""
LOG_THROTTLE_PERIOD = 5.0
"""Seconds between log lines about a problem that occurs on every frame."""
_WORKER_STOP_TIMEOUT = 2.0  # Seconds.
_ACKNOWLEDGEMENT_TIMEOUT = 1.0  # Seconds, for all publishers together.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class WorkerNode(Node):
    """A node with a task that takes too long for a callback."""

    def run_worker(self, stop_event: Event) -> None:
        """Run the task on the worker thread, until it is complete or `stop_event` is set."""
        raise NotImplementedError


def run_node(create_node: Callable[[], WorkerNode]) -> None:
    """Run the node that `create_node` returns, until its worker returns or a signal arrives.

    The exit status is 0 on SIGINT, SIGTERM or SIGHUP. Invalid input gives status 1 and a one-line error.
    """
    limit_openblas_threads()
    stop_event = Event()
    _install_signal_handlers(stop_event)
    # rclpy's own handlers would shut the context down while the worker is publishing.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        _spin_node(create_node(), stop_event)
    except (ValueError, OSError, ImportError, ParameterException) as error:
        sys.exit(f"error: {error}")
    finally:
        rclpy.shutdown()


def limit_openblas_threads() -> None:
    """Limit OpenBLAS to one thread in this process and its children, unless OPENBLAS_NUM_THREADS is set.

    After a large matrix product, OpenBLAS's idle threads spin on the cores that the pipeline's threads need.
    """
    if "OPENBLAS_NUM_THREADS" in os.environ:
        return
    # OpenBLAS reads the variable only when it loads, so the copies that are loaded need a call.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from threadpoolctl import ThreadpoolController  # Importing it sets an environment variable.

    ThreadpoolController().select(internal_api="openblas").limit(limits=1)


def _install_signal_handlers(stop_event: Event) -> None:
    for signal_number in _STOP_SIGNALS:
        is_under_nohup = signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(signal_number, lambda *_: _request_stop(stop_event))


def _request_stop(stop_event: Event) -> None:
    for signal_number in _STOP_SIGNALS:  # Under a launch file, the signal may arrive twice.
        signal.signal(signal_number, signal.SIG_IGN)
    stop_event.set()


def _spin_node(node: WorkerNode, stop_event: Event) -> None:
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    worker_future = ThreadPoolExecutor(1).submit(node.run_worker, stop_event)
    try:
        while not (stop_event.is_set() or worker_future.done()):
            executor.spin_once(POLL_PERIOD)
    finally:
        _request_stop(stop_event)
    has_worker_stopped = bool(wait([worker_future], _WORKER_STOP_TIMEOUT).done)
    _wait_for_acknowledgements(node)
    executor.shutdown(timeout_sec=0)  # If left to the garbage collector, it can print a traceback at exit.
    node.destroy_node()
    if not has_worker_stopped:  # A compilation cannot be interrupted, and Python would wait for it.
        rclpy.shutdown()
        os._exit(0)
    worker_future.result()


def _wait_for_acknowledgements(node: Node) -> None:
    """Wait for the delivery of the last messages, such as those that clear the displays.

    Undelivered messages are lost when the node's shared memory is released.
    """
    deadline = time.monotonic() + _ACKNOWLEDGEMENT_TIMEOUT
    for publisher in node.publishers:
        publisher.wait_for_all_acked(Duration(seconds=max(deadline - time.monotonic(), 0.0)))
