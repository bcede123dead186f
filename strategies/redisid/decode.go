package redisid

import (
	"fmt"
	"math"
	"time"
)

// Parts is a key taken apart.
type Parts struct {
	Time     time.Time // the second in which the key was reserved, in the configured zone
	Sequence uint32
}

// Decode takes apart a key of the default mode or of mode=incr. It fails for a number that is not
// positive. Keys of mode=counter hold no time.
func (s *Strategy) Decode(key int64) (Parts, error) {
	if key <= 0 {
		return Parts{}, fmt.Errorf("idgen: %d is not a redis key", key)
	}
	t := time.Unix(s.epoch+key>>32, 0).UTC()
	if key&clockBit == 0 {
		t = time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, s.zone)
	}
	return Parts{t.In(s.zone), uint32(key & math.MaxUint32)}, nil
}

// LowestKey returns a bound for range queries on keys of the default mode: those reserved in the
// second of t or later are at or above it, and earlier ones below.
func (s *Strategy) LowestKey(t time.Time) int64 { return lowestKey(t.Unix() - s.epoch) }

// LowestIncrKey is LowestKey for mode=incr. The two differ by the offset of the zone.
func (s *Strategy) LowestIncrKey(t time.Time) int64 { return lowestKey(s.wallSecond(t)) }

func lowestKey(second int64) int64 {
	if second > lastSecond {
		return math.MaxInt64
	}
	return max(second, 0) << 32
}
