from engine.loop.pacer import Pacer


def test_a_step_is_capped_at_a_third_of_the_target():
    pacer = Pacer(target_ms=33, max_images=32)
    assert pacer.images_per_step == 1  # until measured
    pacer.observe(images=2, seconds=0.004)
    assert pacer.images_per_step == 5
    assert [pacer.credits(unanswered, decoding=True) for unanswered in (0, 7, 12)] == [10, 3, 0]
    pacer.observe(images=10, seconds=0.001)
    assert pacer.images_per_step == 32


def test_a_slow_device_takes_one_frame_when_it_can_start_on_it():
    pacer = Pacer(target_ms=33, max_images=8)
    pacer.observe(images=1, seconds=1.0)
    assert pacer.images_per_step == 1
    assert [pacer.credits(unanswered, decoding=False) for unanswered in (0, 1)] == [1, 0]


def test_on_a_slow_device_decoding_gets_as_long_as_the_frame_took():
    pacer = Pacer(target_ms=33, max_images=8)
    pacer.observe(images=1, seconds=1.0)
    credits = []
    for _ in range(4):
        pacer.observe(images=0, seconds=0.3)
        credits.append(pacer.credits(0, decoding=True))
    assert credits == [0, 0, 0, 1]
