"""Runs build/tests/kernel-tests, and reads its summary."""

import re

from support import BUILD, DEFAULT_NVRTC, run

SUMMARY_LINE = re.compile(r"^(suite|family|type) (.+): (\d+) passed", re.MULTILINE)


def kernel_tests(*arguments, **options):
    return run(BUILD / "tests/kernel-tests", *DEFAULT_NVRTC, *arguments, **options).stdout


def passed(output, heading):
    """How many cases passed, by suite, family or type."""
    return {name: int(count) for kind, name, count in SUMMARY_LINE.findall(output) if kind == heading}


def reached(output, heading):
    return {name for name, count in passed(output, heading).items() if count}


HOPPER_FAMILIES = {
    *(f"sm90 {schedule}" for schedule in ("data_parallel", "split_k", "stream_k", "slices")),
    "sm90 data_parallel raw",
    "sm90 slices raw",
    *(f"{family} data_parallel" for family in ("skinny", "simt", "wide", "narrow", "portable")),
}
TYPES = {"f16", "bf16", "f32", "f32 as tf32", "f64", "cf32", "cf64", "e4m3", "e5m2", "s8", "s32"}
