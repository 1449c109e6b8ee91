"""Reading a command line as `lorascope serve` does."""

import argparse

from lorascope.config import sources


def resolve(*words, **environment):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    sources.add_flags(parser)
    arguments, others = parser.parse_known_args([sources.dashed(str(word)) for word in words])
    return sources.resolve(arguments, others, environment)
