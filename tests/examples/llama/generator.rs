//! Greedy generation: one pass for the prompt, and then one CUDA graph for every further token.

use cudarc::driver::{
    CudaGraph,
    sys::{CUgraphInstantiate_flags, CUstreamCaptureMode},
};
use kernelpack_tests::session::{Result, Session};

use crate::{
    forward::{State, forward},
    model::{Float, Model},
};

/// A token that the model chose.
pub struct Choice {
    pub token: u32,
    /// The time of its pass on the GPU.
    pub milliseconds: f32,
}

pub struct Generator<'a, T> {
    session: &'a Session,
    model: &'a Model<T>,
    /// A pass over one token. It holds the state's addresses, so it is dropped first.
    step: CudaGraph,
    state: State<T>,
    /// The tokens in the cache.
    length: i32,
}

impl<'a, T: Float> Generator<'a, T> {
    /// For a prompt of `prompt_tokens`, in a text of up to `capacity`.
    pub fn new(
        session: &'a Session,
        model: &'a Model<T>,
        prompt_tokens: usize,
        capacity: usize,
    ) -> Result<Self> {
        let mut state = State::new(session, model, prompt_tokens, capacity)?;
        // The GEMMs declare that nothing on the stream still writes their weights.
        session.stream.synchronize()?;
        let step = capture(session, || forward(session, model, &mut state, 1))?;
        Ok(Self { session, model, step, state, length: 0 })
    }

    /// Reads the prompt, and chooses the token after it.
    pub fn prefill(&mut self, prompt: &[u32]) -> Result<Choice> {
        let tokens: Vec<_> = prompt.iter().map(|token| token.cast_signed()).collect();
        self.session.stream.memcpy_htod(&tokens, &mut self.state.tokens)?;
        // As a graph too, so that its time is without the loading of its kernels.
        let pass =
            capture(self.session, || forward(self.session, self.model, &mut self.state, prompt.len()))?;
        self.advance(prompt)?;
        self.choose(&pass)
    }

    /// Reads the last choice, which has also stayed on the device, and chooses the token after it.
    pub fn decode(&mut self, last: &Choice) -> Result<Choice> {
        self.advance(&[last.token])?;
        self.choose(&self.step)
    }

    /// Those of the last choice.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.session.stream.clone_dtoh(&self.state.logits)?)
    }

    /// Tells the next pass where its tokens stand in the text.
    fn advance(&mut self, tokens: &[u32]) -> Result<()> {
        self.state.embed(self.session, self.model, tokens)?;
        let positions: Vec<_> = (self.length..).take(tokens.len()).collect();
        self.length += i32::try_from(tokens.len())?;
        self.session.stream.memcpy_htod(&positions, &mut self.state.positions)?;
        Ok(self.session.stream.memcpy_htod(&[self.length], &mut self.state.length)?)
    }

    fn choose(&self, pass: &CudaGraph) -> Result<Choice> {
        let stream = &self.session.stream;
        let milliseconds = self.session.time(1, 1, |_| Ok(pass.launch()?))?[0];
        let token = stream.clone_dtoh(&self.state.tokens.slice(..1))?[0] as usize;
        // An arg-max prefers a NaN, so this finds one anywhere.
        let logit = stream.clone_dtoh(&self.state.logits.slice(token..=token))?[0];
        if !logit.is_finite() {
            return Err(format!(
                "a logit is {logit}: the weights are damaged, or the model overflows {}",
                T::DTYPE
            )
            .into());
        }
        Ok(Choice { token: token as u32, milliseconds })
    }
}

/// A graph of the launches that `queue` makes. None of them runs yet.
fn capture(session: &Session, queue: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    session.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let queued = queue();
    let graph = session.stream.end_capture(CUgraphInstantiate_flags(0));
    queued?;
    Ok(graph?.ok_or("the capture gave no graph")?)
}
