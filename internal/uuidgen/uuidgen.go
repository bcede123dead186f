// Package uuidgen makes ULIDs, Nano IDs, and the UUIDs of RFC 9562 that hold time or chance, a batch at a time.
package uuidgen

import (
	crypto "crypto/rand"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const gregorianToUnix = 122192928000000000 // in ticks of 100 ns

// ULID stands for a ULID among the versions. Like version 7 it has milliseconds, a counter and chance.
const ULID uuid.Version = 0xff

// Raw stands for 128 random bits among the versions. Such keys seed the generator of Nano IDs.
const Raw uuid.Version = 0xfe

// Generator makes ids that rise.
type Generator struct {
	now                      func() time.Time
	read                     func([]byte) (int, error)
	lastV1, lastV7, lastULID atomic.Int64
}

// Random is the generator of the process, so that ids rise across plugins too.
var Random = &Generator{now: time.Now, read: crypto.Read}

// Repeatable returns a generator for tests, whose clock stands still and whose chance is always the same.
func Repeatable(now time.Time) *Generator {
	var mu sync.Mutex
	source := rand.NewChaCha8([32]byte{})
	return &Generator{now: func() time.Time { return now }, read: func(dst []byte) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		return source.Read(dst)
	}}
}

// GenerateIDs calls yield with n new ids of version 1, 4, 7, ULID or Raw.
func (g *Generator) GenerateIDs(version uuid.Version, n int, yield func(int, Key)) error {
	var seed [32]byte
	if _, err := g.read(seed[:]); err != nil {
		return err
	}
	var first int64
	switch now := g.now(); version {
	case 1:
		first = advance(&g.lastV1, now.UnixNano()/100+gregorianToUnix, n)
	case 7:
		first = advance(&g.lastV7, now.UnixMilli()<<12, n)
	case ULID: // whose counter starts at random, in its lower half
		first = advance(&g.lastULID, now.UnixMilli()<<16+int64(binary.BigEndian.Uint16(seed[30:])/2), n)
	}
	if n == 1 {
		yield(0, KeyOf(uuid.UUID(seed[:16])).stamp(version, uint64(first)))
		return nil
	}
	// ChaCha8 is cryptographically strong too, and many times quicker than the kernel.
	random := rand.NewChaCha8(seed)
	for i := range n {
		yield(i, Key{random.Uint64(), random.Uint64()}.stamp(version, uint64(first)+uint64(i)))
	}
	return nil
}

// advance claims n timestamps from now on, or from the last one if that is later.
func advance(last *atomic.Int64, now int64, n int) int64 {
	for {
		old := last.Load()
		if first := max(now, old+1); last.CompareAndSwap(old, first+int64(n)-1) {
			return first
		}
	}
}

// stamp writes version, variant and timestamp over random bits.
func (k Key) stamp(version uuid.Version, timestamp uint64) Key {
	switch version {
	case Raw:
		return k
	case ULID:
		k.high = timestamp
		return k
	case 1:
		k.high = timestamp<<32 | timestamp>>16&0xffff0000 | timestamp>>48
		k.low |= 1 << 40 // the multicast bit: the random node is no MAC address
	case 7:
		k.high = timestamp>>12<<16 | timestamp&0xfff
	}
	k.high = k.high&^0xf000 | uint64(version)<<12
	k.low = k.low&^(1<<62) | 1<<63
	return k
}
