package uuidgen

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

// The vectors are those of RFC 9562, appendix A.
func TestVectors(t *testing.T) {
	at := time.Date(2022, 2, 22, 19, 22, 22, 0, time.UTC)
	for want, got := range map[string]Key{
		"c232ab00-9414-11ec-b3c8-9f6bdeced846": KeyOf(uuid.MustParse("ffffffff-ffff-ffff-33c8-9e6bdeced846")).stamp(1, uint64(at.UnixNano()/100+gregorianToUnix)),
		"919108f7-52d1-4320-9bac-f847db4148a8": KeyOf(uuid.MustParse("919108f7-52d1-3320-5bac-f847db4148a8")).stamp(4, 0),
		"017f22e2-79b0-7cc3-98c4-dc0c0c07398f": KeyOf(uuid.MustParse("ffffffff-ffff-ffff-18c4-dc0c0c07398f")).stamp(7, uint64(at.UnixMilli()<<12|0xcc3)),
	} {
		require.Equal(t, want, got.Hex(true))
	}
}

func TestGenerate(t *testing.T) {
	for _, version := range []uuid.Version{1, 4, 7} {
		var last uuid.UUID
		tails, texts := map[[7]byte]bool{}, map[string]string{}
		for _, n := range []int{1, 31, 32, 33, 10000, 1, 1} {
			_ = Random.GenerateIDs(version, n, func(_ int, key Key) {
				id := uuid.UUID(key.Append(nil))
				texts[key.Hex(true)], texts[key.Hex(false)] = id.String(), hex.EncodeToString(id[:])
				require.Equal(t, version, id.Version())
				require.Equal(t, uuid.RFC4122, id.Variant())
				require.False(t, tails[[7]byte(id[9:])], "random bits are never used twice")
				tails[[7]byte(id[9:])] = true
				if version != 4 {
					require.WithinDuration(t, time.Now(), time.Unix(id.Time().UnixTime()), time.Hour)
				}
				if version == 7 {
					require.Positive(t, bytes.Compare(id[:8], last[:8]))
				}
				if version == 1 {
					require.Greater(t, id.Time(), last.Time())
					require.EqualValues(t, 1, id.NodeID()[0]&1, "no MAC address has the multicast bit")
				}
				last = id
			})
		}
		for got, want := range texts {
			require.Equal(t, want, got)
		}
	}
}
