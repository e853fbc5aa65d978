import pytest

from envoy_channel.channel.routes.headline import headline
from envoy_channel.delivery import notices
from envoy_channel.delivery.letters import Lane, Letter, Parcel


def letter(text="", producer="agent", **envelope):
    return Letter(text, {"producer": producer}, envelope, None, None, Lane.DIRECT, (0, 0))


def mail(source="human", topic="agent.s1", summary="hi"):
    return letter(source=source, topic=f"notifications.{topic}", payload_summary=summary)


@pytest.mark.parametrize(
    ("letters", "covered", "line"),
    [
        ([mail()], [], 'mail from human: "hi"'),
        ([mail(topic="team.ci")], [], 'mail from human on team.ci: "hi"'),
        ([mail("github", "github.acme.app.pr.7")], [], 'mail from github: "hi"'),
        ([letter(notices.loop_braked("s2", 25), "envoy")], [], "notice: conversation paused"),
        ([letter()], [], 'mail from an unknown sender: ""'),
        ([], range(40), "40 messages in short form"),
        ([mail()] * 5, [], 'mail from human: "hi"; ' * 3 + "and 2 more"),
    ],
)
def test_the_person_is_told_of_whatever_the_model_is_given(letters, covered, line):
    assert headline(Parcel("", {}, letters, covered)) == line


def test_a_summary_stays_one_line_of_text():
    assert headline(Parcel("", {}, [mail(summary="a\x1b[2J\nb")])).isprintable()
