from dataclasses import dataclass


@dataclass
class Metric:
    name: str
    labels: dict[str, str]


@dataclass
class Counter(Metric):
    value: int


@dataclass
class Vector(Metric):
    values: list[int]


@dataclass
class Gauge(Metric):
    value: float


@dataclass
class Histogram(Metric):
    count: int
    sum: float
    buckets: dict[str, int]  # By upper bound. Each includes those before it.


def read_metrics(text: str) -> list[Metric]:
    """From Prometheus's text format. A counter's name has no `_total`."""
    from prometheus_client.parser import text_string_to_metric_families

    metrics: list[Metric] = []
    for family in text_string_to_metric_families(text):
        samples = family.samples
        if family.name == "vllm:spec_decode_num_accepted_tokens_per_pos":
            ordered = sorted(samples, key=lambda one: int(one.labels["position"]))
            labels = {key: value for key, value in samples[0].labels.items() if key != "position"}
            metrics.append(Vector(family.name, labels, [int(one.value) for one in ordered]))
        elif family.type == "counter":
            metrics += [Counter(family.name, one.labels, int(one.value)) for one in samples]
        elif family.type == "gauge":
            metrics += [Gauge(family.name, one.labels, one.value) for one in samples]
        else:
            totals = {one.name.removeprefix(family.name): one for one in samples}
            buckets = {one.labels["le"]: int(one.value) for one in samples if "le" in one.labels}
            count, total = totals["_count"], totals["_sum"]
            metrics.append(
                Histogram(family.name, count.labels, int(count.value), total.value, buckets)
            )
    return metrics
