from argparse import Namespace

from headway.datamodules.corpus import Corpus
from headway.models.location import locate
from headway.train.console import print_json


def run(options: Namespace) -> None:
    locate(options.model)
    Corpus(options.data)
    from headway.evaluation.progression import Exam, traces_of
    from headway.evaluation.tables import figure, markdown, score_rows
    from headway.models.scoring import load_scorer

    exam = Exam.for_model(options.model, options.data, options.split, options.ratings)
    with_validation = exam.admit(options.model)
    if options.report:
        from headway.evaluation import report

        report.check_report(options.report)
    scorer = load_scorer(options.model, options.int8, cache=True)
    traces = traces_of(scorer, exam.histories)
    results = exam.results(scorer, [trace.values for trace in traces], with_validation)
    rows = score_rows(options.model, results)
    caption = f"{results['dialogues']} {options.split} dialogues; 95% intervals in brackets."
    if len(options.ratings) > 1:
        caption += f" The raters' kappa is {figure(results['kappa'])}."
    if options.json:
        print_json(results)
    else:
        print(f"{markdown(rows)}\n\n{caption}")
    if options.report:
        report.write_evaluation(options.report, exam, scorer, traces, (caption, score_rows("model", results)))
