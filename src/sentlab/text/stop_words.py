"""English function words. Negations, contrasts and intensifiers are not among them."""

STOP_WORDS = frozenset(
    """
    a an the this that these those each other such some any both own same
    i me my mine myself we us our ours ourselves you your yours yourself yourselves
    he him his himself she her hers herself it its itself they them their theirs themselves
    what which who whom whose when where why how here there
    am is are was were be been being have has had having do does did doing will shall can ca wo
    's 're 've 'll 'd 'm
    and or if because as until while than then so also again once now
    of at by for with about between into through during before after above below to from
    up down in out on off over under onto upon
    """.split()  # noqa: SIM905
)
