//! The grammar of modules, functions and declarations.

use super::lexer::Lexer;
use super::operand::integer;
use super::{Function, Instruction, Limits, Source, Statement, Target, Variable};
use crate::Error;

/// A name is looked up in every scope around it. Compilers nest a few.
const MAX_SCOPE_DEPTH: usize = 64;

pub fn parse(text: &str) -> Result<Source<'_>, Error> {
    let mut lexer = Lexer::new(text);
    let target = lexer.header()?;
    let mut source = Source { target, variables: Vec::new(), entries: Vec::new(), functions: Vec::new() };
    loop {
        match lexer.peek() {
            "" => return Ok(source),
            ".visible" | ".extern" | ".weak" | ".common" => _ = lexer.next(),
            ".file" => lexer.skip_line(),
            ".section" => lexer.skip_past("}")?,
            ".pragma" => lexer.skip_past(";")?,
            ".entry" => source.entries.extend(lexer.function()?),
            ".func" => source.functions.extend(lexer.function()?),
            ".global" | ".const" | ".shared" => {
                source.variables.push(lexer.variable()?);
                lexer.expect(";")?;
            }
            _ => return Err(lexer.expected("a kernel, a function or a variable")),
        }
    }
}

impl<'a> Lexer<'a> {
    fn header(&mut self) -> Result<Target, Error> {
        self.expect(".version")?;
        let version = self.take("a version such as 8.0", |token| {
            let (major, minor) = token.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        })?;
        self.expect(".target")?;
        let line = self.line();
        let target = Target::new(version, self.name()?).map_err(|message| Error::at(line, message))?;
        while self.eat(",") {
            let is_option = |token| matches!(token, "debug" | "texmode_unified" | "texmode_independent");
            self.take("`debug` or a texturing mode", |token| is_option(token).then_some(()))?;
        }
        self.expect(".address_size")?;
        self.expect("64")?;
        Ok(target)
    }

    pub fn count(&mut self) -> Result<u32, Error> {
        self.take("a count", |token| integer(token)?.try_into().ok())
    }

    /// Only a `.func` may have them in registers.
    fn params(&mut self, is_func: bool) -> Result<Vec<Variable<'a>>, Error> {
        let param = |lexer: &mut Self| match lexer.peek() {
            ".param" => lexer.variable(),
            ".reg" if is_func => lexer.variable(),
            _ => Err(lexer.expected("`.param`")),
        };
        if self.eat("(") { self.list(")", param) } else { Ok(Vec::new()) }
    }

    /// A definition, or nothing for a prototype.
    fn function(&mut self) -> Result<Option<Function<'a>>, Error> {
        let (line, start) = (self.line(), self.taken_bytes());
        let is_func = self.next() == ".func";
        let results = if is_func { self.params(true)? } else { Vec::new() };
        let (name, params, limits) = (self.name()?, self.params(is_func)?, self.limits()?);
        if self.eat(";") {
            return Ok(None);
        }
        let body = self.body()?;
        Ok(Some(Function {
            line,
            name,
            results,
            params,
            limits,
            body,
            text_bytes: self.taken_bytes() - start,
        }))
    }

    fn limits(&mut self) -> Result<Limits, Error> {
        let mut limits = Limits::default();
        loop {
            if self.eat(".maxntid") {
                limits.max_block = Some(self.extents()?);
            } else if self.eat(".reqntid") {
                limits.required_block = Some(self.extents()?);
            } else if self.eat(".maxnreg") {
                limits.max_registers = Some(self.count()?);
            } else if self.eat(".minnctapersm") || self.eat(".maxnctapersm") {
                limits.min_blocks = Some(self.count()?);
            } else if self.eat(".reqnctapercluster") {
                limits.required_cluster = Some(self.extents()?);
            } else if self.eat(".maxclusterrank") {
                limits.max_cluster_blocks = Some(self.count()?);
            } else if self.eat(".explicitcluster") {
                limits.needs_cluster = true;
            } else if self.eat(".pragma") {
                self.skip_past(";")?;
            } else if !self.eat(".noreturn") {
                return Ok(limits);
            }
        }
    }

    fn extents(&mut self) -> Result<[u32; 3], Error> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.eat(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    /// The statements from `{` to its `}`, both included.
    fn body(&mut self) -> Result<Vec<Statement<'a>>, Error> {
        self.expect("{")?;
        let (mut body, mut depth) = (vec![Statement::Open], 1);
        while depth > 0 {
            if depth > MAX_SCOPE_DEPTH {
                return Err(Error::at(self.line(), format!("braces nest {MAX_SCOPE_DEPTH} deep at most")));
            } else if self.eat("{") {
                depth += 1;
                body.push(Statement::Open);
            } else if self.eat("}") {
                depth -= 1;
                body.push(Statement::Close);
            } else {
                self.statement(&mut body)?;
            }
        }
        Ok(body)
    }

    fn statement(&mut self, body: &mut Vec<Statement<'a>>) -> Result<(), Error> {
        let line = self.line();
        match self.peek() {
            ".loc" => self.skip_line(),
            ".pragma" => self.skip_past(";")?,
            ".reg" => body.extend(self.registers()?),
            ".shared" | ".local" | ".param" => {
                body.push(Statement::Variable(self.variable()?));
                self.expect(";")?;
            }
            _ => {
                let guard = self.eat("@").then(|| self.scalar()).transpose()?;
                let opcode = self.name().map_err(|_| self.expected("an instruction"))?;
                if guard.is_some() || !self.eat(":") {
                    let operands = self.list(";", |lexer| lexer.operand(opcode.starts_with("call")))?;
                    body.push(Statement::Instruction(Instruction { line, guard, opcode, operands }));
                } else if self.eat(".branchtargets") {
                    body.push(Statement::Targets { line, name: opcode, labels: self.list(";", Self::name)? });
                } else if self.eat(".callprototype") || self.eat(".calltargets") {
                    // The arguments of an indirect call say as much.
                    self.skip_past(";")?;
                } else {
                    body.push(Statement::Label { line, name: opcode });
                }
            }
        }
        Ok(())
    }

    fn registers(&mut self) -> Result<Vec<Statement<'a>>, Error> {
        let line = self.line();
        self.expect(".reg")?;
        let (ty, elements) = self.ty()?;
        self.list(";", |lexer| {
            let (name, mut count) = (lexer.name()?, None);
            if lexer.eat("<") {
                count = Some(lexer.count()?);
                lexer.expect(">")?;
            }
            Ok(Statement::Registers { line, name, count, ty, elements })
        })
    }
}
