"""What the user says, and what the model does about it."""

from scripted_model import Reply, cue, write_scripted_model


class Script:
    def __init__(self):
        self.replies = [Reply("There is nothing for me to do here.")]

    def turn(self, *calls):
        """The model makes these calls one by one, then answers. Cues must rise, so turns are to be
        taken in the order in which they are added. Returns the user's message and that answer."""
        message = f"Please go on with {cue(len(self.replies))}."
        for call in calls:
            self.replies.append(Reply(f"This leads to {cue(len(self.replies) + 1)}.", (call,)))
        self.replies.append(Reply(f"Step {len(self.replies)} is now done."))
        return message, self.replies[-1].text

    def write_model(self, folder, form):
        return write_scripted_model(folder / "model.gguf", form, self.replies)


def take(client, turn):
    message, answer = turn
    client.say(message)
    assert (said := client.answer()) == answer, f"expected {answer!r}, and got {said!r}"
