"""Messages to an inspector's widget, without a browser."""


def send_action(widget, action, value=None):
    """Deliver a message as the browser sends it."""
    data = {"method": "custom", "content": {"action": action, "value": value}}
    widget.comm.handle_msg({"content": {"data": data}, "buffers": []})
