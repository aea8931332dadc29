"""The experiments of Hu, Liu, Bian and Pei (KDD 2020), and two that go past the paper."""
