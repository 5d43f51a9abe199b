"""What a run's process starts with. It spares the parent the import of torch and TRL."""


def run(reward, *arguments):
    from benchmarks.learning import runs

    getattr(runs, reward)(*arguments)
