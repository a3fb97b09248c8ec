"""Draw each measured speed-up as a bar."""


def draw(comparisons, path):
    import matplotlib
    from matplotlib.figure import Figure

    bars = [
        (f"{comparison.title.partition(' [')[0]}, against {pair.partition(' / ')[2]}", ratio)
        for comparison in comparisons
        for pair, ratio in comparison.speedups.items()
        if pair.startswith("accelrt")
    ]
    figure = Figure((11, 1 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh([label for label, _ in bars], [ratio for _, ratio in bars], color="#3b6ea5")
    axes.bar_label(drawn, [f"{ratio:.1f}x" for _, ratio in bars], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="accelrt's speed over the peer's (the binding and the host, never a device)")
    axes.set_xlim(0.5, 3 * max(ratio for _, ratio in bars))
    axes.margins(y=0.01)
    axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "accelrt"}):
        figure.savefig(path, metadata={"Date": None})
