package snowflake

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// Layout says how a key is made of a time, a worker and a sequence. The time is always on top.
// The zero Layout is the default: Twitter's widths, from 2024-01-01 UTC.
type Layout struct {
	// Unit is one tick of the time: whole milliseconds, up to a second. Default: a millisecond.
	Unit time.Duration
	// The widths of the parts, at most 63 bits in all. A process makes 2^SequenceBits keys in a Unit.
	TimeBits, WorkerBits, SequenceBits int
	// WorkerLowest puts the worker below the sequence. All keys of a process then end in the same
	// bits, so key % n is not even, and a tag cannot have the option shard.
	WorkerLowest bool
	// Epoch is the zero of the time, unless Config.Epoch is set. Default: 2024-01-01 UTC.
	Epoch time.Time
}

var (
	// Twitter is also the layout of bwmarrin/snowflake, MyBatis-Plus, Hutool and Leaf.
	Twitter = Layout{Unit: time.Millisecond, TimeBits: 41, WorkerBits: 10, SequenceBits: 12, Epoch: time.UnixMilli(1288834974657).UTC()}
	// Sonyflake is the layout of sony/sonyflake. For its v2, set Config.Epoch to 2025-01-01 UTC.
	Sonyflake = Layout{Unit: 10 * time.Millisecond, TimeBits: 39, WorkerBits: 16, SequenceBits: 8, WorkerLowest: true,
		Epoch: time.Date(2014, 9, 1, 0, 0, 0, 0, time.UTC)}
	// JavaScript has 53 bits, so a JavaScript number holds its keys. It lasts until 2093, for 128
	// processes that each make 32,000 keys a second.
	JavaScript = Layout{Unit: 128 * time.Millisecond, TimeBits: 34, WorkerBits: 7, SequenceBits: 12, Epoch: defaultEpoch}

	defaultEpoch = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
)

// withDefaults fills in the zero fields. An epoch that is not zero overrules the layout's.
func withDefaults(l Layout, epoch time.Time) Layout {
	if l.TimeBits == 0 && l.WorkerBits == 0 && l.SequenceBits == 0 {
		l.TimeBits, l.WorkerBits, l.SequenceBits = 41, 10, 12
	}
	l.Unit = cmp.Or(l.Unit, time.Millisecond)
	if !epoch.IsZero() {
		l.Epoch = epoch
	} else if l.Epoch.IsZero() {
		l.Epoch = defaultEpoch
	}
	return l
}

func (l *Layout) check() error {
	within := func(bits, most int) bool { return bits >= 1 && bits <= most }
	switch {
	case l.Unit < time.Millisecond || l.Unit > time.Second || l.Unit%time.Millisecond != 0:
		return fmt.Errorf("the Layout's Unit is %v, not whole milliseconds up to a second", l.Unit)
	case !within(l.TimeBits, 50) || !within(l.WorkerBits, 30) || !within(l.SequenceBits, 30) || l.bits() > 63:
		return fmt.Errorf("the Layout has %d TimeBits, %d WorkerBits and %d SequenceBits (it takes 1 to 50, 1 to 30 and 1 to 30, and at most 63 in all)",
			l.TimeBits, l.WorkerBits, l.SequenceBits)
	}
	return nil
}

// stored returns the text that the table records.
func (l *Layout) stored() string {
	upper, lower := fmt.Sprint("worker:", l.WorkerBits), fmt.Sprint("sequence:", l.SequenceBits)
	if l.WorkerLowest {
		upper, lower = lower, upper
	}
	return fmt.Sprintf("time:%dx%dms %s %s", l.TimeBits, l.tickMillis(), upper, lower)
}

func (l *Layout) bits() int          { return l.TimeBits + l.WorkerBits + l.SequenceBits }
func (l *Layout) lastKey() int64     { return math.MaxInt64 >> (63 - l.bits()) }
func (l *Layout) keysPerTick() int64 { return 1 << l.SequenceBits }
func (l *Layout) tickMillis() int64  { return l.Unit.Milliseconds() }

// firstTickFrom returns the first tick that begins at or after a time in milliseconds.
func (l *Layout) firstTickFrom(millis int64) int64 {
	return (millis + l.tickMillis() - 1) / l.tickMillis()
}

// shifts returns the positions of the parts' lowest bits.
func (l *Layout) shifts() (tick, worker, sequence int) {
	if l.WorkerLowest {
		return l.WorkerBits + l.SequenceBits, 0, l.WorkerBits
	}
	return l.WorkerBits + l.SequenceBits, l.SequenceBits, 0
}

// composeKey returns a key, and its distance from the next one of the same tick and worker.
func (l *Layout) composeKey(tick, worker, sequence int64) (key, stride int64) {
	tickShift, workerShift, sequenceShift := l.shifts()
	return tick<<tickShift | worker<<workerShift | sequence<<sequenceShift, 1 << sequenceShift
}

// Parts is a key taken apart.
type Parts struct {
	Time             time.Time // in UTC; the start of the key's tick
	Worker, Sequence int
}

// Decode takes a key apart. It fails for a number that is not positive or is too large for the
// layout. It does not use the database, which may be nil.
func (s *Strategy) Decode(key int64) (Parts, error) {
	l := &s.layout
	if err := l.check(); err != nil {
		return Parts{}, fmt.Errorf("idgen: %w", err)
	}
	if key <= 0 || key > l.lastKey() {
		return Parts{}, fmt.Errorf("idgen: %d is not a snowflake key of %d bits", key, l.bits())
	}
	tick, worker, sequence := l.shifts()
	return Parts{
		Time:     time.UnixMilli(l.Epoch.UnixMilli() + key>>tick*l.tickMillis()).UTC(),
		Worker:   int(key >> worker % (1 << l.WorkerBits)),
		Sequence: int(key >> sequence % l.keysPerTick()),
	}, nil
}

// LowestKey returns a bound for range queries: keys stamped in the tick of t or later are at or
// above it, and earlier ones below. It is zero if the layout is not valid.
func (s *Strategy) LowestKey(t time.Time) int64 {
	l := &s.layout
	if l.check() != nil {
		return 0
	}
	tick := max(t.UnixMilli()-l.Epoch.UnixMilli(), 0) / l.tickMillis()
	if tick >= 1<<l.TimeBits {
		return math.MaxInt64
	}
	shift, _, _ := l.shifts()
	return tick << shift
}
