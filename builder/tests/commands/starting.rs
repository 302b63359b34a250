//! What a new user meets first: `init`, help and completions.

use kernelpack_builder::profile::Profile;

use crate::sandbox::Sandbox;

#[test]
fn init_writes_a_profile_in_which_every_example_is_valid() {
    let sandbox = Sandbox::new();
    sandbox.text("init --gpu 'RTX 4090,T4'");
    let text = sandbox.read_text("kernelpack.toml");
    assert!(text.contains(r#"gpus = ["rtx4090", "t4"]"#));

    // Prose ends in a full stop or a colon, and an example does not.
    sandbox.write("shapes.csv", "m,n,k\n1,2,3");
    let uncommented = text
        .lines()
        .skip(5)
        .map(|line| if line.ends_with('.') { line.into() } else { line.replacen("# ", "", 1) });
    let uncommented = uncommented.collect::<Vec<_>>().join("\n");
    assert!(uncommented.contains("\n[[conv]]\n"));
    Profile::parse(&sandbox.path("kernelpack.toml"), &uncommented).map(drop).unwrap();

    sandbox.write("mine.toml", include_str!("../../../profiles/gpus/l4.toml"));
    std::fs::create_dir(sandbox.path("profiles")).unwrap();
    sandbox.text("init profiles/app.toml --gpu mine.toml");
    assert!(sandbox.read_text("profiles/app.toml").contains(r#"gpus = ["../mine.toml"]"#));

    sandbox.fails("init", 2, "exists already");
    sandbox.fails("init new.toml --gpu a1000", 2, "Did you mean `a100`?");
    assert!(sandbox.read_text("kernelpack.toml") == text && !sandbox.path("new.toml").exists());
}

#[test]
fn every_command_has_examples_with_flags_that_it_takes_and_is_completed() {
    let sandbox = Sandbox::new();
    let (help, completions) = (sandbox.text("--help"), sandbox.text("completions bash"));
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"bench"));
    for command in commands {
        let help = sandbox.text(&format!("{command} --help"));
        let (_, examples) =
            help.split_once("\nExample").unwrap_or_else(|| panic!("{command} has no example"));
        assert!(completions.contains(&format!("kernelpack,{command})")), "{command}");
        for flag in examples.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(completions.contains(&format!("{flag} ")), "{command} {flag}");
        }
    }
}
