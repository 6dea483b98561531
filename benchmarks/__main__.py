"""Time this project and its peers in turn on this machine, and print the ratios."""

import argparse
import dataclasses
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import cases, inputs, runner
from benchmarks.results import Results
from benchmarks.work import Job


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="cases, or starts of their names")
    parser.add_argument("--data", type=Path, help="a VOCdevkit (default: generated images)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after each row")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a rehearsal, no result")
    parser.add_argument("--side", choices=["ours", "peer"], help="run one side alone")
    parser.add_argument("--model", default="voc", help="the trained detector (default: voc)")
    parser.add_argument("--eager", action="store_true", help="do not try torch.compile")
    parser.add_argument("--scratch", type=Path, metavar="DIR", help="keep inputs and caches here")
    parser.add_argument(
        "--device", choices=["cpu", "gpu"], default="gpu" if shutil.which("nvidia-smi") else "cpu"
    )
    parser.add_argument("--set", choices=["cpu", "gpu"], help="the cases (default: the device's)")
    parser.add_argument(
        "--deadline",
        type=float,
        metavar="SECONDS",
        help="for the whole GPU set (default: 300), or for each CPU case (default: 600)",
    )
    args = parser.parse_args()
    together = (args.set or args.device) == "gpu"
    known = (cases.gpu_cases if together else cases.cpu_cases)(args.quick)
    names = [case.name for case in known]
    for start in args.only or ():
        if not any(name.startswith(start) for name in names):
            parser.error(f"no case starts with {start!r}; there are {', '.join(names)}")
    chosen = [cases.peak(together, args.quick)] + [
        dataclasses.replace(
            case, sides=tuple(s for s in case.sides if s.startswith(args.side or ""))
        )
        for case in known
        if case.name.startswith(tuple(args.only or [""]))
    ]

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the workers are ended too
    with tempfile.TemporaryDirectory(prefix="yolov1-benchmark-") as temporary:
        scratch = (args.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        count = 5011 if together and not args.quick else 256
        data = args.data.resolve() if args.data else inputs.devkit(scratch, count)
        job = Job(args.device, data, scratch, args.model, args.quick, args.eager)
        results = Results(job, args.json, real_images=bool(args.data))
        deadline = args.deadline or (300 if together else 600)
        for group in [chosen] if together else [[case] for case in chosen]:
            runner.run(group, job, results, deadline)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
