class JobError(RuntimeError):
    """The job has failed, or this process can take no part in it. The message names the cause."""

    __module__ = "shardline"
