from argparse import Namespace

from headway.models.loading.location import locate


def run(options: Namespace) -> None:
    locate(options.run)  # a wrong path fails before the slow imports
    from headway.train.publish.export import export
    from headway.train.publish.hub import push

    if options.push:
        print(push(options.run, options.push, merge=options.merge, public=options.public))
    else:
        export(options.run, options.to, merge=options.merge)
        print(options.to)
