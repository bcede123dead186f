package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecode(t *testing.T) {
	t.Parallel()
	const twitter, sonyflake = 1500<<22 | 5<<12 | 7, 150<<24 | 7<<16 | 5
	key := func(line string, n int64) string { return fmt.Sprint(line, " ", n) }
	for line, want := range map[string]string{
		key("redis", 60<<32|1<<31|9):                                 `{"time": "2024-01-01T00:01:00Z", "sequence": 2147483657}`,
		key("redis -epoch 2022-01-01 -zone Asia/Shanghai", 60<<32|9): `{"time": "2022-01-01T00:01:00+08:00", "sequence": 9}`,

		key("snowflake", 1500<<22):                                                                               `{"time": "2024-01-01T00:00:01.500Z", "worker": 0, "sequence": 0}`,
		key("snowflake -layout Twitter", twitter):                                                                `{"time": "2010-11-04T01:42:56.157Z", "worker": 5, "sequence": 7}`,
		key("snowflake -layout sonyflake", sonyflake):                                                            `{"time": "2014-09-01T00:00:01.500Z", "worker": 5, "sequence": 7}`,
		key("snowflake -layout 'time:41x1ms worker:10 sequence:12'", twitter):                                    `{"time": "2024-01-01T00:00:01.500Z", "worker": 5, "sequence": 7}`,
		key("snowflake -layout 'time:39x10ms sequence:8 worker:16' -epoch 2025-01-01T08:00:00+08:00", sonyflake): `{"time": "2025-01-01T00:00:01.500Z", "worker": 5, "sequence": 7}`,

		// The examples of RFC 9562, and of the specifications of ULID and TypeID.
		"uuid C232AB00-9414-11EC-B3C8-9F6BDECED846": `{"time": "2022-02-22T19:22:22.000Z", "version": 1, "uuid": "c232ab00-9414-11ec-b3c8-9f6bdeced846"}`,
		"uuid 017F22E279B07CC398C4DC0C0C07398F":     `{"time": "2022-02-22T19:22:22.000Z", "version": 7, "uuid": "017f22e2-79b0-7cc3-98c4-dc0c0c07398f"}`,
		"uuid 919108f7-52d1-4320-9bac-f847db4148a8": `{"version": 4, "uuid": "919108f7-52d1-4320-9bac-f847db4148a8"}`,
		"ulid 01ARZ3NDEKTSV4RRFFQ69G5FAV":           `{"time": "2016-07-30T23:54:10.259Z", "uuid": "01563e3a-b5d3-d676-4c61-efb99302bd5b"}`,
		"typeid pre_fix_01h455vb4pex5vsknk084sn02q": `{"time": "2023-06-30T03:34:18.518Z", "version": 7, "prefix": "pre_fix", "uuid": "01890a5d-ac96-774b-bcce-b302099a8057"}`,
	} {
		require.JSONEq(t, want, succeed(t, "", "decode -json "+line), line)
	}
	require.Equal(t, "time      2024-01-01T00:00:01.500Z\nworker    5\nsequence  7\n", succeed(t, "", key("decode snowflake", twitter)))
}
