"""Prints one line that counts the test cases in a folder of reports, and fails if any did.

The folder holds pytest's JUnit files (*.xml) and Bazel's build events (*.events), which point to
the JUnit files of GoogleTest.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count_junit(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag for child in case}
        failed = tags & {"failure", "error"}
        counts["failed" if failed else "skipped" if "skipped" in tags else "passed"] += 1
    return counts


def count_bazel(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    succeeded = False
    for event in map(json.loads, path.read_text().splitlines()):
        succeeded |= event.get("finished", {}).get("overallSuccess", False)
        for output in event.get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                counts += count_junit(Path(unquote(urlparse(output["uri"]).path)))
    # A test that does not build, or leaks on its way out, reports no failed case.
    if not succeeded and not counts["failed"]:
        counts["failed"] = 1
    return counts


def main() -> None:
    folder = Path(sys.argv[1])
    counts = sum(map(count_junit, folder.glob("*.xml")), Counter[str]())
    counts = sum(map(count_bazel, folder.glob("*.events")), counts)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    sys.exit(1 if counts["failed"] or not counts["passed"] else 0)


if __name__ == "__main__":
    main()
