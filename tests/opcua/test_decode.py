import math
import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_from_binary, struct_to_binary
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.adapters.opcua.decode import MATRIX, NO_TIME, SCALAR, Reply, Values
from cmr_agent.adapters.opcua.transport import BadReply
from cmr_agent.domain.time import from_datetime

Type = ua.VariantType
NUMBERS = {
    Type.Boolean: st.booleans(),
    Type.Float: st.floats(width=32),
    Type.Double: st.floats(),
    **{Type[name]: st.integers(0, 2**bits - 1) for name, bits in (("Byte", 8), ("UInt16", 16), ("UInt32", 32))},
    Type.UInt64: st.integers(0, 2**64 - 1),
    **{
        Type[name]: st.integers(-(2**bits), 2**bits - 1)
        for name, bits in (("SByte", 7), ("Int16", 15), ("Int32", 31), ("Int64", 63))
    },
}
OTHERS = {
    Type.String: st.text(max_size=8),
    Type.ByteString: st.binary(max_size=8),
    Type.Guid: st.uuids(),
    Type.LocalizedText: st.builds(ua.LocalizedText, st.text("ab", min_size=1, max_size=4)),
    Type.ExtensionObject: st.builds(ua.Range, st.floats(0, 1), st.floats(0, 1)),
}
variants = st.one_of(
    st.just(ua.Variant(None)),
    st.just(ua.Variant([[1.0, 2.0], [3.0, 4.0]], Type.Double)),
    st.just(ua.Variant([1, 2], Type.Int16, Dimensions=[2])),
    *(
        (values | st.lists(values, max_size=4)).map(lambda value, kind=kind: ua.Variant(value, kind))
        for kind, values in (NUMBERS | OTHERS).items()
    ),
)
times = st.none() | st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
picoseconds = st.none() | st.integers(0, 9999)
data_values = st.builds(
    ua.DataValue,
    Value=st.none() | variants,
    StatusCode=st.none() | st.integers(0, 2**32 - 1).map(ua.StatusCode),
    SourceTimestamp=times,
    ServerTimestamp=times,
    ServerPicoseconds=picoseconds,  # asyncua misplaces the source's, so a test of their own covers them
)
notifications = st.lists(st.builds(ua.MonitoredItemNotification, st.integers(0, 2**32 - 1), data_values), max_size=6)


def published(*parts):
    response = ua.PublishResponse()
    response.Parameters.SubscriptionId = 7
    response.Parameters.AvailableSequenceNumbers = [1, 2]
    response.Parameters.NotificationMessage.SequenceNumber = 3
    response.Parameters.NotificationMessage.NotificationData = [ua.DataChangeNotification(part) for part in parts]
    return struct_to_binary(response)


def same_number(ours, theirs):
    return ours == float(theirs) or (math.isnan(ours) and math.isnan(theirs))


def assert_same(values, row, theirs):
    record, variant = values.records[row], theirs.Value or ua.Variant(None)
    assert record["status"] == (theirs.StatusCode.value if theirs.StatusCode else 0)
    for ours, moment in ((record["source"], theirs.SourceTimestamp), (record["server"], theirs.ServerTimestamp)):
        assert ours == (from_datetime(moment) if moment else NO_TIME)
    if len(variant.Dimensions or ()) > 1:
        assert (record["kind"], record["length"]) == (MATRIX, SCALAR)
        return
    assert record["kind"] == variant.VariantType.value
    if variant.VariantType not in NUMBERS:
        assert math.isnan(record["value"]) and row not in values.arrays
    elif isinstance(variant.Value, list):
        assert all(same_number(float(a), b) for a, b in zip(values.arrays[row], variant.Value, strict=True))
    else:
        assert same_number(record["value"], variant.Value) and record["length"] == SCALAR


@given(notifications, notifications)
def test_notifications_decode_as_asyncua_decodes_them(first, second):
    data = published(first, second)
    subscription, _, message = Reply(Buffer(data)).publication()
    values = Values.join(message.values)
    theirs = struct_from_binary(ua.PublishResponse, Buffer(data)).Parameters.NotificationMessage
    items = [item for part in theirs.NotificationData for item in part.MonitoredItems]
    assert (subscription, message.sequence, message.published) == (7, 3, from_datetime(theirs.PublishTime))
    assert values.records["handle"].tolist() == [item.ClientHandle for item in items]
    for row, item in enumerate(items):
        assert_same(values, row, item.Value)


@given(st.lists(data_values, max_size=5), st.binary(max_size=4))
def test_history_decodes_as_asyncua_decodes_it(stored, continuation):
    result = ua.HistoryReadResult(ContinuationPoint=continuation, HistoryData=ua.HistoryData(stored))
    data = struct_to_binary(ua.HistoryReadResponse(Results=[ua.HistoryReadResult(), result]))
    (_, _, nothing), (_, point, values) = Reply(Buffer(data)).histories()
    theirs = struct_from_binary(ua.HistoryReadResponse, Buffer(data)).Results[1].HistoryData.DataValues
    assert (len(nothing.records), point, len(values.records)) == (0, continuation, len(theirs))
    for row, each in enumerate(theirs):
        assert_same(values, row, each)


def with_body(body):
    notification = ua.ExtensionObject(ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary), Body=body)
    response = ua.PublishResponse()
    response.Parameters.NotificationMessage.NotificationData = [notification]
    return Reply(Buffer(struct_to_binary(response)))


def test_picoseconds_follow_their_own_timestamps_on_the_wire():
    epoch = 116_444_736_000_000_000
    body = struct.pack("<iIBBdIqHqH", 1, 9, 0x3F, 11, 2.5, 0x4000_0000, epoch + 1, 7, epoch + 2, 8)
    (record,) = with_body(body).publication()[2].values[0].records
    assert [record[key] for key in ("handle", "value", "status", "source", "server")] == [9, 2.5, 1 << 30, 100, 200]


@given(notifications.filter(len), st.data())
def test_a_notification_cut_short_is_refused(items, data):
    whole = struct_to_binary(ua.DataChangeNotification(items))[:-4]  # less the list of diagnostics
    with pytest.raises((BadReply, ua.UaError)):
        with_body(whole[: data.draw(st.integers(1, len(whole) - 1))]).publication()


def test_damaged_notifications_never_lead_outside_their_message():
    moment = datetime.now(UTC)
    samples = [ua.Variant.from_python(each) for each in (1.5, [1, 2, 3], "text", True)]
    items = [ua.MonitoredItemNotification(1, ua.DataValue(each, SourceTimestamp=moment)) for each in samples]
    whole, random, refused = struct_to_binary(ua.DataChangeNotification(items)), np.random.default_rng(0), 0
    for _ in range(2000):
        body = np.frombuffer(whole, np.uint8).copy()
        body[random.integers(len(body), size=3)] = random.integers(256, size=3)
        try:
            (values,) = with_body(body.tobytes()).publication()[2].values
        except Exception:
            refused += 1
        else:
            assert sum(array.nbytes for array in values.arrays.values()) < len(body)
    assert 0 < refused < 2000


def test_a_negative_length_cannot_make_a_list_read_itself_for_ever():
    header = struct_to_binary(ua.ReadResponse())[:17]
    with pytest.raises(ua.UaError, match="claims -4 bytes"):
        Reply(Buffer(header + b"\0\0\0\0" + struct.pack("<ii", 2**31 - 1, -4)))
