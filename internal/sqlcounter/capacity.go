package sqlcounter

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
)

// A bounded counter skips 1/skipsInCapacity of its remaining numbers after a loss, and its blocks are
// so small that the skip covers blocksInSkip of them.
const (
	skipsInCapacity = 2048
	blocksInSkip    = 64
)

// encodedCapacity is what limits a sequence, in the decimal digits of a 32-bit column: DDCCCCCCSS is a
// capacity of DD digits that start with CCCCCC, and explicit steps of up to 2^SS. Zero is unbounded,
// and 1, which format 1 wrote, is the range of an int32.
type encodedCapacity int64

const minEncodedCapacity = 1e8

func encodeCapacity(capacity, step int64) encodedCapacity {
	digits := strconv.FormatInt(capacity, 10)
	leading, _ := strconv.ParseInt((digits + "00000")[:6], 10, 64)
	return encodedCapacity(int64(len(digits))*1e8 + leading*100 + int64(ceilLog2(step)))
}

func ceilLog2(n int64) int { return bits.Len64(uint64(max(n, 1) - 1)) }

func (e encodedCapacity) isBounded() bool { return e > 0 }

// capacity is rounded down.
func (e encodedCapacity) capacity() int64 {
	if e < minEncodedCapacity {
		return math.MaxInt32
	}
	digits := strconv.FormatInt(int64(e%1e8/100), 10) + "0000000000000"
	capacity, _ := strconv.ParseInt(digits[:min(e/1e8, 19)], 10, 64)
	return max(capacity, 1)
}

// step returns the most numbers that a tag's step puts into a block, or zero.
func (e encodedCapacity) step() int64 {
	if e < minEncodedCapacity || e%100 == 0 {
		return 0
	}
	return 1 << min(e%100, 40)
}

// includeClient returns limits that also cover a client with this capacity and step. Zeros add nothing.
func (e encodedCapacity) includeClient(capacity, step int64) encodedCapacity {
	switch {
	case e >= minEncodedCapacity:
		capacity = min(cmp.Or(capacity, math.MaxInt64), e.capacity())
	case capacity == 0 && (e == 0 || step <= 1):
		return e
	}
	return encodeCapacity(cmp.Or(capacity, math.MaxInt32), max(step, e.step()))
}

// boundedSkipSize returns the proportional skip of a bounded counter that stands at value.
func (e encodedCapacity) boundedSkipSize(value int64) int64 {
	capacity := e.capacity()
	// A number that has outgrown its padding continues with one more digit.
	for value-capacity > capacity/1e5 && capacity < math.MaxInt64/10 {
		capacity *= 10
	}
	return max(capacity-value, 0) / skipsInCapacity
}
