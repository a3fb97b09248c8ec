"""Draw each measured speed-up as a bar."""


def label_of(title, pair):
    ours, _, peer = pair.partition(" / ")
    form = ours.partition(" ")[2]
    return f"{title.partition(' [')[0]}{f' ({form})' if form else ''}, against {peer}"


def draw(comparisons, path):
    import matplotlib
    from matplotlib.figure import Figure

    bars = [
        (label_of(comparison.title, pair), ratio)
        for comparison in comparisons
        for pair, ratio in comparison.speedups.items()
        if pair.startswith("accelrt")
    ]
    figure = Figure((11, 1 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    labels, ratios = zip(*bars, strict=True)
    drawn = axes.barh(range(len(bars)), ratios, tick_label=labels, color="#3b6ea5")
    axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in ratios], padding=3)
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel="accelrt's speed over the peer's (the binding and the host, never a device)")
    axes.set_xlim(0.5, 3 * max(ratios))
    axes.margins(y=0.01)
    axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "accelrt"}):
        figure.savefig(path, metadata={"Date": None})
