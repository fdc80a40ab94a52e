from engine.loop.pacer import Pacer


def test_a_step_is_capped_at_a_third_of_the_target():
    pacer = Pacer(target_ms=33, max_images=32)
    assert pacer.images_per_step == 1  # until measured
    pacer.observe(images=2, work=2, seconds=0.004)
    assert pacer.images_per_step == 5
    assert [pacer.credits(unanswered, decoding=True) for unanswered in (0, 7, 12)] == [10, 3, 0]
    pacer.observe(images=10, work=10, seconds=0.001)
    assert pacer.images_per_step == 32


def test_a_slow_device_takes_one_frame_when_it_can_start_on_it():
    pacer = Pacer(target_ms=33, max_images=8)
    pacer.observe(images=1, work=1, seconds=1.0)
    assert pacer.images_per_step == 1
    assert [pacer.credits(unanswered, decoding=False) for unanswered in (0, 1)] == [1, 0]


def test_on_a_slow_device_decoding_gets_as_long_as_the_frame_took():
    pacer = Pacer(target_ms=33, max_images=8)
    pacer.observe(images=1, work=1, seconds=1.0)
    credits = []
    for _ in range(4):
        pacer.observe(images=0, work=0, seconds=0.3)
        credits.append(pacer.credits(0, decoding=True))
    assert credits == [0, 0, 0, 1]


def test_steps_settle_at_a_third_of_the_target_whatever_share_of_a_frame_has_changed():
    pacer, times = Pacer(target_ms=33, max_images=64), []
    for frame_work, stall in [(1.1, 0), (0.2, 0), (0.2, 0.5), (1.1, 0)]:
        for step in range(12):
            images = max(1, int(pacer.budget / frame_work))
            times.append(0.003 + 0.001 * images * frame_work)  # a fixed part, and a part for the work
            pacer.observe(images, images * frame_work, times[-1] + stall * (step == 0))
        assert times[-1] > 0.009
    assert max(times) <= 0.011
