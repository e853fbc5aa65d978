import pytest

from envoy_channel.cards import notices
from envoy_channel.hosts.headline import headline
from envoy_channel.session.mailbox.messages import Batch, PendingMessage, Priority


def message(text="", producer="agent", **envelope):
    return PendingMessage(
        text, {"producer": producer}, envelope, None, None, Priority.DIRECT, (0, 0)
    )


def mail(source="human", topic="agent.s1", summary="hi", **more):
    return message(source=source, topic=f"notifications.{topic}", payload_summary=summary, **more)


@pytest.mark.parametrize(
    ("messages", "covered", "line"),
    [
        ([mail()], [], 'mail from human: "hi"'),
        ([mail(member="ann", from_address="ann:person")], [], 'mail from ann:person: "hi"'),
        ([mail(topic="team.ci")], [], 'mail from human on team.ci: "hi"'),
        ([mail("github", "github.acme.app.pr.7")], [], 'mail from github: "hi"'),
        ([message(notices.loop_braked("s2", 25), "envoy")], [], "notice: conversation paused"),
        ([message()], [], 'mail from an unknown sender: ""'),
        ([], range(40), "40 messages in short form"),
        ([mail()] * 5, [], 'mail from human: "hi"; ' * 3 + "and 2 more"),
    ],
)
def test_the_person_is_told_of_whatever_the_model_is_given(messages, covered, line):
    assert headline(Batch("", {}, messages, covered)) == line


def test_a_summary_stays_one_line_of_text():
    assert headline(Batch("", {}, [mail(summary="a\x1b[2J\nb")])).isprintable()
