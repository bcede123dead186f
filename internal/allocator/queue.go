package allocator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	// maxInFlight is as many requests as a store has connections. So few are as quick one by one.
	maxInFlight = 4
	// maxBatchSize is small enough that other processes seldom move one of the counters meanwhile.
	maxBatchSize = 128
	// maxBatchDelay is how long the queue waits for the requests that a statement has announced.
	maxBatchDelay = 2 * time.Millisecond
)

// Demand asks one allocator for as many keys as Keys has elements.
type Demand struct {
	Allocator *Allocator
	Keys      []int64
}

// FillAll fills the demands of one statement on counters of the sequence, with concurrent requests.
func (s *Sequence) FillAll(ctx context.Context, demands []Demand) error {
	chunkSize := maxInFlight
	switch first := demands[0].Allocator; {
	case len(demands) == 1 || first.tx != nil:
		for _, d := range demands {
			if err := d.Allocator.Fill(ctx, d.Keys); err != nil {
				return err
			}
		}
		return nil
	case backend.Get(first.counter.source).Batch != nil:
		chunkSize *= maxBatchSize
	}
	for chunk := range slices.Chunk(demands, chunkSize) {
		if err := s.fillConcurrently(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sequence) fillConcurrently(ctx context.Context, demands []Demand) (err error) {
	for _, d := range demands {
		d.Allocator.requestValidation() // so that the waits overlap
	}
	var unfilled []Demand
	for _, d := range demands {
		blocks, missingCount := d.Allocator.takeAvailable(ctx, int64(len(d.Keys)), nil)
		expandBlocks(d.Keys, blocks)
		if missingCount > 0 {
			unfilled = append(unfilled, Demand{d.Allocator, d.Keys[len(d.Keys)-int(missingCount):]})
		}
	}
	if len(unfilled) == 0 {
		return nil
	}
	if done := s.StartWait(ctx); done != nil {
		defer func() { done(err) }()
	}
	s.queue.announce(len(unfilled))
	claims, errs := make([]claim, len(unfilled)), make([]error, len(unfilled))
	for i, d := range unfilled {
		claims[i], errs[i] = d.Allocator.coalescer.join(ctx, int64(len(d.Keys)), false)
	}
	for i, d := range unfilled {
		if errs[i] == nil {
			var blocks []keyRange
			blocks, errs[i] = d.Allocator.coalescer.wait(ctx, claims[i], nil)
			expandBlocks(d.Keys, blocks)
		}
	}
	return cmp.Or(errs...)
}

// A batchQueue lets the requests of different counters share round trips, whichever statements they
// come from. A request that finds a free connection leaves at once.
type batchQueue struct {
	sequence *Sequence

	mu             sync.Mutex // never held during I/O
	waiting        []*queuedRequest
	inFlightCount  int
	announcedCount int
}

type queuedRequest struct {
	ctx     context.Context
	source  strategies.Source
	request strategies.Request
	// result is unbuffered, so that send knows whether it was received. It is closed if the runtime closes first.
	result chan backend.Result
}

// announce holds requests back until count more have arrived, so that they leave in full batches.
func (q *batchQueue) announce(count int) {
	if count <= maxInFlight {
		return
	}
	q.update(func() { q.announcedCount += count })
	// Some may never arrive, as when their counter has a request in flight already.
	time.AfterFunc(maxBatchDelay, func() { q.update(func() { q.announcedCount = 0 }) })
}

func (q *batchQueue) submit(ctx context.Context, source strategies.Source, req strategies.Request) (Block, error) {
	q.mu.Lock()
	if q.inFlightCount < maxInFlight && q.announcedCount == 0 && len(q.waiting) == 0 {
		q.inFlightCount++
		q.mu.Unlock()
		defer q.update(func() { q.inFlightCount-- })
		return source.Reserve(ctx, req)
	}
	q.mu.Unlock()
	queued := &queuedRequest{ctx, source, req, make(chan backend.Result)}
	q.update(func() {
		q.waiting = append(q.waiting, queued)
		q.announcedCount = max(q.announcedCount-1, 0)
	})
	select {
	case result, isSent := <-queued.result:
		if !isSent {
			return Block{}, strategies.ErrClosed
		}
		return result.Block, result.Err
	case <-ctx.Done():
		return Block{}, ctx.Err()
	}
}

// update changes the queue under its lock, and then sends what can leave.
func (q *batchQueue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	for q.inFlightCount < maxInFlight && len(q.waiting) > 0 && (q.announcedCount == 0 || len(q.waiting) >= maxBatchSize) {
		size := min(len(q.waiting), maxBatchSize)
		if size <= maxInFlight {
			size = 1
		}
		batch := slices.Clone(q.waiting[:size])
		q.waiting = slices.Delete(q.waiting, 0, size)
		isSpawned := q.sequence.runtime.spawn(func() {
			q.send(batch)
			q.update(func() { q.inFlightCount-- })
		})
		if isSpawned {
			q.inFlightCount++
			continue
		}
		for _, queued := range batch {
			close(queued.result)
		}
	}
}

func (q *batchQueue) send(batch []*queuedRequest) {
	batch = slices.DeleteFunc(batch, func(queued *queuedRequest) bool { return queued.ctx.Err() != nil })
	ctx, cancel := context.WithTimeout(q.sequence.runtime.ctx, q.sequence.runtime.Timeout)
	defer cancel()
	requests, results := make([]backend.CounterRequest, len(batch)), make([]backend.Result, len(batch))
	for i, queued := range batch {
		requests[i] = backend.CounterRequest{Counter: backend.Get(queued.source).Batch, Request: queued.request}
	}
	panicErr := callSafely(func() error {
		if len(batch) == 1 {
			results[0].Block, results[0].Err = batch[0].source.Reserve(ctx, batch[0].request)
		} else if len(batch) > 1 {
			results = requests[0].Counter.ReserveBatch(ctx, requests)
		}
		return nil
	})
	for i, queued := range batch {
		select {
		case queued.result <- backend.Result{Block: results[i].Block, Err: cmp.Or(panicErr, results[i].Err)}:
		case <-queued.ctx.Done():
			q.sequence.reportEvents(results[i].Block)
		}
	}
}
