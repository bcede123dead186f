package allocator

import "time"

// A batch is callers that are served together. The coalescer's lock guards it until it is done.
type batch struct {
	waitingCount int
	isRefill     bool // it is to be sent even without callers
	portions     []portion

	neededCount, receivedCount int64
	blocks                     []keyRange
	err                        error
	exhaustedErr               error // of the callers that fitPortions has rejected
	done                       chan struct{}
}

// A portion is the position of one caller's keys in the blocks of a batch.
type portion struct {
	offset, count int64
	isRejected    bool
}

// A claim is one caller's portion of a batch.
type claim struct {
	*batch
	index int
	start time.Time
}

// fitPortions reduces neededCount to at most availableCount. It accepts callers in order of arrival,
// and rejects those that do not fit. A rejected caller may fit in a later call, if a larger one no longer does.
func (b *batch) fitPortions(availableCount int64) {
	b.neededCount = 0
	for i := range b.portions {
		p := &b.portions[i]
		p.offset = b.neededCount
		p.isRejected = p.count > availableCount-b.neededCount
		if !p.isRejected {
			b.neededCount += p.count
		}
	}
}

func (b *batch) finish(err error) {
	b.err = err
	close(b.done)
}

// collect appends the caller's keys from a batch that is done to dst.
func (c claim) collect(dst []keyRange) ([]keyRange, error) {
	p := c.portions[c.index]
	if p.isRejected {
		return dst, c.exhaustedErr
	}
	if c.receivedCount < p.offset+p.count || p.count == 0 {
		return dst, c.err
	}
	for _, block := range c.blocks {
		skippedCount := min(p.offset, block.Count)
		p.offset -= skippedCount
		block = head(skip(block, skippedCount), p.count)
		if block.Count > 0 {
			dst = append(dst, block)
			p.count -= block.Count
		}
	}
	return dst, nil
}
