"""Answer four questions about YOLOv1's design. Run it again to resume, or to redraw the results.

python -m benchmarks.questions --voc VOCdevkit --bccd BCCD
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.questions import experiments, summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", required=True, help="a VOCdevkit, or tfds:voc/2007")
    parser.add_argument("--bccd", required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/questions"))
    parser.add_argument("--jobs", type=int, default=1, help="variants to train at once")
    args = parser.parse_args()

    data = {"voc": args.voc, "bccd": args.bccd}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {
            f"{dataset}/{variant}": pool.submit(
                experiments.run_seeds, dataset, data[dataset], variant, args.out
            )
            for dataset, variants in experiments.PLAN.items()
            for variant in variants
        }
        results = {name: run.result() for name, run in runs.items()}
    (args.out / "results.json").write_text(json.dumps(results))
    print(summary.tables(results))
    summary.plot(results, args.out / "questions.png")


if __name__ == "__main__":
    main()
