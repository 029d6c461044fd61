"""Summing up how a pipeline's models did on the test split."""

from typing import Any

# A stage is summed up by the first of these test metrics that it has, beside the trivial baseline that it should beat.
_HEADLINES = {
    "adapt": {"loss": "unigram_loss"},
    "progression": {"mae": "training_mean_mae"},
    "generator": {"perplexity": "unigram_perplexity"},
    "planner": {"act_f1": "most_frequent_act_f1", "perplexity": "unigram_perplexity"},
}


def score_lines(results: dict[str, Any]) -> str:
    """Sum up the results of `Pipeline.run`: a line for each model, and then the evaluation and the trial."""
    lines = ["On the test split, each beside its baseline. Brackets hold 95% intervals.\n"]
    for stage in _HEADLINES:
        lines += [f"  {stage}: {sentence}" for sentence in _headlines(stage, results)]
    verdict = results.get("evaluation", {}).get("verdict")  # An evaluation by Headway 0.1.0 has none.
    if verdict:
        lines.append("\nThe progression model:\n")
        lines += [f"  {sentence}" for sentence in verdict]
    if "trial" in results:
        from headway.evaluation.trial.presenting import trial_text

        lines.append(f"\n{trial_text(results['trial'])}")
    return "\n".join(lines)


def _headlines(stage: str, results: dict[str, Any]) -> list[str]:
    scores = results.get(stage, {})
    if "against_untuned" in scores:
        return scores["against_untuned"]["verdict"][1:]  # The first sentence only names the models and the split.
    metric = next((metric for metric in _HEADLINES[stage] if metric in scores), None)
    if metric is None:
        return []
    baseline = _HEADLINES[stage][metric]
    line = f"{metric} {scores[metric]:.2f}, {baseline} {scores[baseline]:.2f}"
    if stage == "progression":
        p = results["evaluation"].get("baselines", {}).get("training_mean", {}).get("mae_p")
        if p is not None:
            line += f". The difference is {'significant' if p < 0.05 else 'not significant'} (p {p:.2g})."
    return [line]
